{{- $address := ternary "[::]" "0.0.0.0" (.Values.ipv6 | default false) }}
{{- range $role := list "api" "worker" }}
{{- $own := get $.Values $role }}
{{- $labels := print (include "seckill.labels" $) "\napp.kubernetes.io/component: " $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "seckill.name" $ }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not ($own.autoscaling).enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "seckill.pod" $ | nindent 6 }}
      {{- include "seckill.volumes" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 30 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
        {{- end }}
      containers:
        - {{- include "seckill.container" $ | nindent 10 }}
          args: [serve]
          {{- include "seckill.settings" $ | nindent 10 }}
            - { name: SECKILL_ROLE, value: {{ $role }} }
            - { name: SECKILL_LISTEN, value: "{{ $address }}:8080" }
            - { name: SECKILL_METRICS_LISTEN, value: "{{ $address }}:9090" }
            - { name: SECKILL_NO_MIGRATE, value: "true" }
            - { name: SECKILL_DRAIN_SECONDS, value: {{ quote $.Values.drainSeconds }} }
            - { name: SECKILL_INSTANCE_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9090 }
          # A pod is ready once it has reached Redis, and a worker Postgres too. After that no outage fails either probe.
          # They are patient, since a rush slows them too.
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /livez, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {{ toJson $own.resources }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "seckill.name" $ }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
