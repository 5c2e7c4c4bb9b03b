global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: preheat
    static_configs:
      - targets: ["gateway:8080", "scaler:9091"]
