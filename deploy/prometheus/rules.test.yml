# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m

tests:
  - name: replicas are summed before they are compared, and small samples and good news raise nothing
    interval: 1m
    input_series:
      # Each replica alone is lopsided. Together they match training.
      - {series: 'marsrank_drift_observations_total{instance="a",version="v1",signal="alpha",bin="0"}', values: 0+90x90}
      - {series: 'marsrank_drift_observations_total{instance="a",version="v1",signal="alpha",bin="1"}', values: 0+10x90}
      - {series: 'marsrank_drift_observations_total{instance="b",version="v1",signal="alpha",bin="0"}', values: 0+10x90}
      - {series: 'marsrank_drift_observations_total{instance="b",version="v1",signal="alpha",bin="1"}', values: 0+90x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="alpha",bin="0"}', values: 0.5x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="alpha",bin="1"}', values: 0.5x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="lambda",bin="0"}', values: 0+90x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="lambda",bin="1"}', values: 0+10x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="lambda",bin="0"}', values: 0.5x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="lambda",bin="1"}', values: 0.5x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="idle_days",bin="0"}', values: 0+2x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="idle_days",bin="1"}', values: 0x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="idle_days",bin="0"}', values: 0.5x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="idle_days",bin="1"}', values: 0.5x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="unknown_items",bin="0"}', values: 0+100x90}
      - {series: 'marsrank_drift_observations_total{version="v1",signal="unknown_items",bin="1"}', values: 0x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="unknown_items",bin="0"}', values: 0.8x90}
      - {series: 'marsrank_drift_reference_share{version="v1",signal="unknown_items",bin="1"}', values: 0.2x90}
    promql_expr_test:
      - expr: round(marsrank:drift_psi:1h * 1000)
        eval_time: 80m
        exp_samples:
          - {labels: '{version="v1",signal="alpha"}', value: 0}
          - {labels: '{version="v1",signal="lambda"}', value: 879}
    alert_rule_test:
      - eval_time: 80m
        alertname: MarsrankDrift
        exp_alerts:
          - exp_labels: {severity: warning, version: v1, signal: lambda}
            exp_annotations: {summary: lambda has moved since v1 was trained. GET /v1/drift says what to do.}

  - name: all is well for 20 minutes, and then nothing is
    interval: 1m
    input_series:
      - {series: marsrank_feed_age_seconds, values: 1x20 61+60x40}
      - {series: marsrank_feed_age_limit_seconds, values: 600x60}
      - {series: marsrank_requests_total, values: 0+100x60}
      - {series: marsrank_degraded_total, values: 0x20 0+5x40}
      - {series: 'marsrank_responses_total{status="200"}', values: 0+100x60}
      - {series: 'marsrank_responses_total{status="422"}', values: 0+50x60}
      - {series: 'marsrank_responses_total{status="503"}', values: 0x20 0+5x40}
      - {series: marsrank_model_refused, values: 0x20 1x40}
      - {series: marsrank_shelves_refused, values: 0x20 1x40}
      - {series: marsrank_journal_dropped_total, values: 0x20 0+1x40}
      - {series: marsrank_journal_erasure_failures_total, values: 0x20 0+1x40}
      - {series: 'marsrank_model_digest_info{instance="a",version="v1",digest="x"}', values: 1x60}
      - {series: 'marsrank_model_digest_info{instance="b",version="v1",digest="x"}', values: 1x20 stale}
      - {series: 'marsrank_model_digest_info{instance="b",version="v1",digest="y"}', values: _x21 1x39}
      - {series: marsrank_store_flushes_total, values: 0x20 1x40}
      - {series: marsrank_store_empty, values: 0x20 1x40}
      - {series: marsrank_kafka_messages_total, values: 0+1000x20 20000x40}
      - {series: marsrank_kafka_lag_messages, values: 0 50x19 100+1000x40}
      - {series: 'up{job="marsrank",instance="a"}', values: 1x20 0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="MarsrankFeedStalled"}', value: 1}
          - {labels: '{alertname="MarsrankDegraded"}', value: 1}
          - {labels: '{alertname="MarsrankErrors"}', value: 1}
          - {labels: '{alertname="MarsrankVersionRefused"}', value: 1}
          - {labels: '{alertname="MarsrankShelvesRefused"}', value: 1}
          - {labels: '{alertname="MarsrankJournalDropping"}', value: 1}
          - {labels: '{alertname="MarsrankErasureFailing"}', value: 1}
          - {labels: '{alertname="MarsrankVersionsDiffer"}', value: 1}
          - {labels: '{alertname="MarsrankStoreFlushed"}', value: 1}
          - {labels: '{alertname="MarsrankStoreEmpty"}', value: 1}
          - {labels: '{alertname="MarsrankKafkaLag"}', value: 1}
          - {labels: '{alertname="MarsrankDown"}', value: 1}

  - name: under Kubernetes, four pods scale down to two, then one hangs, then it vanishes, and then the last does
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods",app="marsrank",instance="a"}', values: 1x40 stale}
      - {series: 'up{job="kubernetes-pods",app="marsrank",instance="b"}', values: 1x20 0x9 stale}
      - {series: 'up{job="kubernetes-pods",app="marsrank",instance="c"}', values: 1x10 stale}
      - {series: 'up{job="kubernetes-pods",app="marsrank",instance="d"}', values: 1x10 stale}
      - {series: 'up{job="kubernetes-pods",app="another",instance="e"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: MarsrankDown, exp_alerts: []}
      - eval_time: 29m
        alertname: MarsrankDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kubernetes-pods, app: marsrank, instance: b}
            exp_annotations: {summary: b does not answer.}
      - eval_time: 39m
        alertname: MarsrankDown
        exp_alerts:
          - exp_labels: {severity: critical, cause: vanished}
            exp_annotations: {summary: "Instances have vanished: 1 left."}
      - eval_time: 49m
        alertname: MarsrankDown
        exp_alerts:
          - exp_labels: {severity: critical, cause: vanished}
            exp_annotations: {summary: "Instances have vanished: 0 left."}

  - name: a consumer finds a loss before its first scrape and another later, and then its messages go bad
    interval: 1m
    input_series:
      - {series: 'up{job="marsrank"}', values: 1x200}
      - {series: marsrank_kafka_lost_messages_total, values: _x10 500x89 700x100}
      - {series: 'marsrank_kafka_messages_total{outcome="stored"}', values: 0+1000x200}
      - {series: 'marsrank_kafka_messages_total{outcome="set_aside"}', values: 0+1x169 170+100x30}
    promql_expr_test:
      - {expr: count by (alertname) (ALERTS), eval_time: 90m, exp_samples: []}
      - expr: count by (alertname) (ALERTS)
        eval_time: 12m
        exp_samples: [{labels: '{alertname="MarsrankKafkaLost"}', value: 1}]
      - expr: count by (alertname) (ALERTS)
        eval_time: 105m
        exp_samples: [{labels: '{alertname="MarsrankKafkaLost"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 190m
        exp_samples: [{labels: '{alertname="MarsrankKafkaSetAside"}', value: 1}]

  - name: a service that Prometheus has never found is down
    alert_rule_test:
      - eval_time: 5m
        alertname: MarsrankDown
        exp_alerts:
          - exp_labels: {severity: critical, cause: vanished}
            exp_annotations: {summary: "Instances have vanished: 0 left."}
