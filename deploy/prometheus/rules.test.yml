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
      - {series: marsrank_journal_dropped_total, values: 0x20 0+1x40}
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
          - {labels: '{alertname="MarsrankJournalDropping"}', value: 1}
          - {labels: '{alertname="MarsrankDown"}', value: 1}
