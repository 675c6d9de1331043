# `docker compose up` trains on a generated log, then serves it with Redis, Prometheus and Grafana, and
# retrains it every day.
# Only loopback ports are published. Set MARSRANK_API_KEY to have /v1 ask for a key as well.
name: marsrank

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --maxmemory-policy, noeviction]
    volumes: [redis:/data]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15
    restart: unless-stopped

  train:
    build: {context: ., target: train}
    # Only the first start trains: later ones keep the versions and the histories.
    entrypoint: [sh, -c]
    command: ["test -e models/active.json || marsrank demo --folder /data --store redis://redis:6379/0 --no-serve"]
    volumes: [data:/data]
    depends_on:
      redis: {condition: service_healthy}

  service:
    build: {context: ., target: serve}
    environment:
      MARSRANK_STORE: redis://redis:6379/0
      MARSRANK_NAMESPACE: demo
      MARSRANK_JOURNAL: /data/journal
      MARSRANK_WORKERS: ${MARSRANK_WORKERS:-2}
      MARSRANK_API_KEY: ${MARSRANK_API_KEY:-}
      MARSRANK_NO_AUTH: "true" # the port below is loopback only; a key, if set, is still required
      MARSRANK_ALLOWED_HOSTS: service
    ports: ["127.0.0.1:8000:8000"]
    volumes: [data:/data]
    depends_on:
      train: {condition: service_completed_successfully}
    stop_grace_period: 30s
    restart: unless-stopped

  retrain:
    build: {context: ., target: train}
    # It learns from the store and the journal. A run that fails leaves the active version, and the next tries again.
    entrypoint: [sh, -c]
    command: ["while sleep $$RETRAIN_EVERY_S; do marsrank retrain --promote --keep 5; done"]
    environment:
      RETRAIN_EVERY_S: ${RETRAIN_EVERY_S:-86400}
      MARSRANK_STORE: redis://redis:6379/0
      MARSRANK_NAMESPACE: demo
      MARSRANK_JOURNAL: /data/journal
    init: true
    volumes: [data:/data]
    depends_on:
      train: {condition: service_completed_successfully}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    # By default it lets any web page read it.
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --web.cors.origin=none]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look. There is no account, so nobody can change anything.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/marsrank.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/dashboards:ro
    restart: unless-stopped

volumes:
  data:
  redis:
  prometheus:
