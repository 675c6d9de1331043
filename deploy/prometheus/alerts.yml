# docs/operations.md says what to do about each.
groups:
  - name: marsrank-alerts
    rules:
      - alert: MarsrankDrift
        expr: max by (version, signal) (marsrank:drift_psi:1h{signal!="score"}) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} has moved since {{ $labels.version }} was trained. GET /v1/drift says what to do."
      - alert: MarsrankFeedStalled
        expr: min(marsrank_feed_age_seconds) > max(marsrank_feed_age_limit_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No event has arrived for longer than training ever saw.
      - alert: MarsrankDegraded
        expr: sum(rate(marsrank_degraded_total[5m])) / sum(rate(marsrank_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The store fails or is late, and the fallback answers in its place.
      - alert: MarsrankErrors
        expr: sum(rate(marsrank_responses_total{status=~"5.."}[5m])) / sum(rate(marsrank_responses_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests are shed, or writes are refused.
      - alert: MarsrankVersionRefused
        expr: max(marsrank_model_refused) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A new version failed its checks, and the old one still serves. GET /v1/model has the cause.
      - alert: MarsrankJournalDropping
        expr: sum(rate(marsrank_journal_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The journal loses records. Its disk may be full.
      - alert: MarsrankDown
        expr: up{job="marsrank"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
