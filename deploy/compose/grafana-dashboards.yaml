apiVersion: 1
providers:
  - { name: preheat, options: { path: /etc/grafana/dashboards } }
