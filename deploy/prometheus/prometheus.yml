# For Docker Compose, whose DNS has an address for each instance.
global: { scrape_interval: 5s, evaluation_interval: 15s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: seckill
    dns_sd_configs:
      - { names: [app], type: A, port: 9090, refresh_interval: 10s }
