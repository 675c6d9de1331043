# Drift over all replicas: the PSI of /v1/drift, from counts summed first. The window (1h), the least sample size (300)
# and the least share (0.002) are the service's defaults.
groups:
  - name: marsrank-drift
    rules:
      - record: marsrank:drift_observations:increase1h
        expr: sum by (version, signal, route, tier, k, bin) (increase(marsrank_drift_observations_total[1h]))
      - record: marsrank:drift_samples:increase1h
        expr: sum without (bin) (marsrank:drift_observations:increase1h)
      - record: marsrank:drift_share:1h
        expr: |
          clamp_min(
            marsrank:drift_observations:increase1h / ignoring (bin) group_left () (marsrank:drift_samples:increase1h >= 300),
            0.002
          )
      - record: marsrank:drift_reference_share:max
        expr: clamp_min(max by (version, signal, route, tier, k, bin) (marsrank_drift_reference_share), 0.002)
      # Fewer unknown items than in training is no drift.
      - record: marsrank:drift_psi:1h
        expr: |
          sum without (bin) (
            (marsrank:drift_share:1h - marsrank:drift_reference_share:max)
            * ln(marsrank:drift_share:1h / marsrank:drift_reference_share:max)
          )
          unless ignoring (bin)
          (marsrank:drift_share:1h{signal="unknown_items", bin="1"} < marsrank:drift_reference_share:max)
