global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: warmlane
    authorization:
      credentials_file: /tmp/warmlane-token
    static_configs:
      - targets: ["warmlane:8935"]
