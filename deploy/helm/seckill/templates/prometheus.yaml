{{- if .Values.prometheus.enabled }}
{{- $labels := merge (include "seckill.labels" . | fromYaml) .Values.prometheus.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "seckill.name" . }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "seckill.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: metrics, interval: 5s }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "seckill.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
