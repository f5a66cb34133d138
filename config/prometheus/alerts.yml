groups:
  - name: savedserve
    rules:
      - alert: SavedserveDown
        expr: up{job="savedserve"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: SavedserveLoadFailed
        # A counter's first failure creates its series, which `increase` would miss.
        expr: |
          increase(savedserve_loads_total{outcome="failure"}[15m]) > 0
          or (savedserve_loads_total{outcome="failure"}
              unless savedserve_loads_total{outcome="failure"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "A version of {{ $labels.model }} failed to load. Its status says why."

      - alert: SavedserveModelGone
        expr: |
          count by (model) (max_over_time(savedserve_requests_in_flight[1h]))
          unless count by (model) (savedserve_requests_in_flight)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No replica has a version of {{ $labels.model }} any more."

      - alert: SavedserveErrors
        expr: |
          sum by (model) (rate(savedserve_errors_total{
            code=~"INTERNAL|UNKNOWN|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"}[5m]))
          / sum by (model) (rate(savedserve_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model }} time out or fail in the server."

      - alert: SavedserveOverloaded
        expr: |
          sum by (model) (rate(savedserve_errors_total{code="UNAVAILABLE"}[5m]))
          / sum by (model) (rate(savedserve_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model }} meet a full queue. Add replicas."

      - alert: SavedserveQueueing
        expr: |
          histogram_quantile(0.99,
            sum by (model, le) (rate(savedserve_queue_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.model }} wait over a second to run. Add replicas."
