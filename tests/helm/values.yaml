image: { repository: example.com/seckill, pullSecrets: [registry] }
existingSecret: seckill
secretSettings: [DATABASE_URL, REDIS_URL, AMQP_URL, ADMIN_KEY, JWT_SECRET, STRIPE_KEY, STRIPE_WEBHOOK_SECRET]
settings: { NAMESPACE: chart, MAX_BACKLOG: 2000000, OTEL_SERVICE_NAME: chart, CORS_ORIGINS: "https://shop.example" }
certificatesConfigMap: certificates
drainSeconds: 1
api:
  autoscaling:
    enabled: true
    schedule: [{ name: new-year, cron: "45 9 1 1 *", timeZone: Asia/Shanghai, minReplicas: 12 }]
ingress: { enabled: true, className: nginx, host: sale.example.com, tlsSecret: tls }
httpRoute:
  enabled: true
  parentRefs: [{ name: public, namespace: gateways }]
  hostnames: [sale.example.com]
  timeout: 180s
ipv6: true
prometheus: { enabled: true, labels: { release: watch } }
