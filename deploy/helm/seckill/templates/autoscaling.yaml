{{- $name := include "seckill.name" . }}
{{- with .Values.api.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-api
  labels: {{- include "seckill.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-api }
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: {{ .cpuPercent }} } }
{{- end }}
{{- if .schedule }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-schedule
  labels: {{- include "seckill.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-schedule
  labels: {{- include "seckill.labels" $ | nindent 4 }}
rules:
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], resourceNames: [{{ $name }}-api], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-schedule
  labels: {{- include "seckill.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-schedule }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-schedule, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
{{- range .schedule }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-{{ .name }}
  labels: {{- include "seckill.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote .cron }}
  timeZone: {{ quote .timeZone }}
  jobTemplate:
    spec:
      template:
        spec:
          {{- include "seckill.pod" $ | nindent 10 }}
          serviceAccountName: {{ $name }}-schedule
          restartPolicy: OnFailure
          containers:
            - {{- include "seckill.container" $ | nindent 14 }}
              command: [sh, -c]
              args:
                - >-
                  cd /var/run/secrets/kubernetes.io/serviceaccount &&
                  curl --silent --show-error --fail-with-body --cacert ca.crt --oauth2-bearer "`cat token`"
                  --request PATCH --header 'Content-Type: application/merge-patch+json'
                  --data '{"spec": {"minReplicas": {{ .minReplicas }}}}'
                  'https://kubernetes.default.svc/apis/autoscaling/v2/namespaces/{{ $.Release.Namespace }}/horizontalpodautoscalers/{{ $name }}-api'
              resources: { requests: { cpu: 10m, memory: 32Mi }, limits: { memory: 64Mi } }
{{- end }}
{{- end }}
