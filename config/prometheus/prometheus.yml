global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: savedserve # the alerts and the dashboard select this job
    static_configs:
      - targets: ["replica-1:8501", "replica-2:8501"]
