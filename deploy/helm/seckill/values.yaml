image:
  # Required. Build the Dockerfile, and push it where your cluster can pull it.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required. A Secret in this namespace, whose keys are the settings' full names, such as SECKILL_ADMIN_KEY.
existingSecret: ""
# Those that it has. JWT_SECRET can be left out if there is a JWKS_URL. These can be added: API_KEYS, WEBHOOKS,
# LOCK_URLS, STRIPE_KEY, STRIPE_WEBHOOK_SECRET, ALIPAY_KEY and ALIPAY_PUBLIC_KEY.
secretSettings: [DATABASE_URL, REDIS_URL, AMQP_URL, ADMIN_KEY, JWT_SECRET]
# Any other setting, without SECKILL_, such as `JOURNAL_MEGABYTES: 1024`.
settings: {}
# A ConfigMap that is mounted at /etc/seckill, for REDIS_CA_FILE, AMQP_CA_FILE or Postgres's sslrootcert.
certificatesConfigMap: ""

# How long a stopping pod goes on serving, until every balancer has turned away. Its grace period is 30 s more.
drainSeconds: 10

api:
  replicas: 2
  resources:
    requests: { cpu: "1", memory: 256Mi }
    limits: { memory: 512Mi }
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 20
    cpuPercent: 50
    # A rush is over before an autoscaler has noticed it. These move its minimum at set times:
    #   - { name: new-year, cron: "45 9 1 1 *", timeZone: Asia/Shanghai, minReplicas: 20 }
    #   - { name: after, cron: "0 11 1 1 *", timeZone: Asia/Shanghai, minReplicas: 2 }
    schedule: []

worker:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 1Gi }

# Listen on [::] rather than 0.0.0.0. A cluster whose pods have only IPv6 addresses needs it.
ipv6: false

nodeSelector: {}
tolerations: []

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Allow a body of 8 MiB and an answer after 180 s, for sheets and audits. Turn the access log off:
  # a URL can hold a redemption code.
  annotations: {}

# A route of the Gateway API, in place of the Ingress or beside it.
httpRoute:
  enabled: false
  # Required, such as [{ name: public, namespace: gateways, sectionName: https }].
  parentRefs: []
  hostnames: []
  # Sheets and audits need 180s. Not every gateway takes this field, so by default its own limit holds.
  timeout: ""
  annotations: {}

# A PodMonitor and the alert rules, for the Prometheus Operator.
prometheus:
  enabled: false
  labels: {}
