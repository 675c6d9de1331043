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
      - alert: MarsrankShelvesRefused
        expr: max(marsrank_shelves_refused) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: shelves.toml was refused, and the old shelves still serve. GET /v1/model has the line at fault.
      - alert: MarsrankJournalDropping
        expr: sum(rate(marsrank_journal_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The journal loses records. Its disk may be full.
      - alert: MarsrankErasureFailing
        expr: sum(increase(marsrank_journal_erasure_failures_total[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Deleted users cannot be erased from the journal. The service's log has the cause.
      - alert: MarsrankVersionsDiffer
        expr: count by (version) (count by (version, digest) (marsrank_model_digest_info)) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different models under the name {{ $labels.version }}."
      - alert: MarsrankStoreFlushed
        expr: sum(increase(marsrank_store_flushes_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: The store has lost its data, so users are cold. Restore it, or import the log again.
      - alert: MarsrankStoreEmpty
        expr: max(marsrank_store_empty) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store holds no events. Check its URL and namespace, or import the log.
      - alert: MarsrankKafkaLag
        # More messages wait than were consumed in the last five minutes.
        expr: sum(marsrank_kafka_lag_messages) > sum(increase(marsrank_kafka_messages_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Kafka consumers are more than five minutes behind.
      - alert: MarsrankKafkaLost
        # A consumer usually finds the loss at its start, so the first scrape already has it and shows no increase.
        expr: |
          sum(increase(marsrank_kafka_lost_messages_total[1h]) > 0
            or (marsrank_kafka_lost_messages_total > 0 unless marsrank_kafka_lost_messages_total offset 1h > 0))
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted messages before they were read. The consumer's log has their offsets.
      - alert: MarsrankKafkaSetAside
        expr: |
          sum(rate(marsrank_kafka_messages_total{outcome="set_aside"}[15m]))
          / sum(rate(marsrank_kafka_messages_total[15m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Many of Kafka's messages are bad. The consumer's --rejected file has the causes.
      # Compose's Prometheus names the job. One that finds pods by their annotations copies their `app` label.
      - alert: MarsrankDown
        expr: (up{job="marsrank"} or up{app="marsrank"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      # A pod that vanishes has no `up` at all. Two is the autoscaler's minimum, so scaling down raises nothing.
      - alert: MarsrankDown
        expr: |
          (count(up{job="marsrank"} or up{app="marsrank"}) or vector(0))
          < (clamp_max(max_over_time(count(up{job="marsrank"} or up{app="marsrank"})[1d:1m]), 2) or vector(1))
        for: 2m
        labels: {severity: critical, cause: vanished}
        annotations:
          summary: "Instances have vanished: {{ $value }} left."
