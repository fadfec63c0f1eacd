apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "seckill.name" . }}-migrate
  labels: {{- include "seckill.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    spec:
      {{- include "seckill.pod" . | nindent 6 }}
      {{- include "seckill.volumes" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "seckill.container" . | nindent 10 }}
          args: [migrate]
          {{- include "seckill.settings" . | nindent 10 }}
          resources: { requests: { cpu: 100m, memory: 64Mi }, limits: { memory: 256Mi } }
