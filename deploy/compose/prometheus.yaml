global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [../monitoring/alerts.yaml]
scrape_configs:
  - job_name: cachecanal
    static_configs:
      - targets: [cachecanal:9180]
