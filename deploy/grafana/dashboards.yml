apiVersion: 1
providers:
  - { name: seckill, options: { path: /etc/grafana/dashboards } }
