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
          count by (model) (max_over_time(savedserve_model_available[1h]))
          unless count by (model) (savedserve_model_available)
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

      - alert: SavedserveLoopLags
        expr: |
          histogram_quantile(0.9,
            sum by (instance, le) (rate(savedserve_event_loop_lag_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Work waits over 50 ms for the event loop of {{ $labels.instance }}. Add processes or replicas."

      - alert: SavedserveConfigRefused
        expr: savedserve_config_refused == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not follow its {{ $labels.file }}. Its log and /ui say why."

      - alert: SavedserveHeldBack
        expr: |
          increase(savedserve_held_back_total[15m]) > 0
          or (savedserve_held_back_total unless savedserve_held_back_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "A guarded rollout held back a version of {{ $labels.model }}. Its status says why."

      - alert: SavedserveCanaryErrors
        # Any code counts: a new version may refuse what the old one takes.
        expr: |
          sum by (model, version) (rate(savedserve_errors_total[5m]))
            / sum by (model, version) (rate(savedserve_requests_total[5m]))
          - on (model) group_left
          sum by (model) (rate(savedserve_errors_total[5m]))
            / sum by (model) (rate(savedserve_requests_total[5m])) > 0.01
          and on (model, version) savedserve_traffic_share
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} fails more often than the others in its split."

      - alert: SavedserveSplitsDiffer
        # A replica that has the model, but gives the version no share, counts as 0.
        expr: |
          max by (model, version) (savedserve_traffic_share)
          - sum by (model, version) (savedserve_traffic_share) / on (model) group_left
            count by (model) (count by (model, instance) (savedserve_model_available)) > 0.0001
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Replicas give version {{ $labels.version }} of {{ $labels.model }} different shares of traffic."

      - alert: SavedserveShadowFails
        expr: |
          sum by (model, version) (rate(savedserve_shadow_requests_total{outcome="error"}[5m]))
          / sum by (model, version) (rate(savedserve_shadow_requests_total{outcome!="skipped"}[5m]))
          > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The shadow of {{ $labels.model }} fails over 1% of requests that were answered."

      - alert: SavedserveShadowDiffers
        # Only for information: a retrained model is meant to differ.
        expr: |
          sum by (model, version) (rate(savedserve_shadow_requests_total{outcome="different"}[5m]))
          / sum by (model, version) (rate(savedserve_shadow_requests_total{outcome!="skipped"}[5m]))
          > 0.01
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "The shadow of {{ $labels.model }} answers over 1% of requests differently."

      - alert: SavedserveThrashing
        expr: rate(savedserve_evictions_total[10m]) * 60 > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} is evicted more than once a minute. Pin it, or raise max_model_memory_bytes."

      - alert: SavedserveModelTooLarge
        expr: savedserve_model_bytes > on (instance) group_left savedserve_memory_budget_bytes / 2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} takes over half of max_model_memory_bytes, so its next version will not fit beside it."
