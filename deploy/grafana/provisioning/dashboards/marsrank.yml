apiVersion: 1
providers:
  - {name: marsrank, type: file, options: {path: /dashboards}}
