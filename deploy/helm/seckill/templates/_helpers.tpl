{{- define "seckill.name" -}}
{{ ternary .Release.Name (print .Release.Name "-seckill") (contains "seckill" .Release.Name) | trunc 30 | trimSuffix "-" }}
{{- end }}

{{- define "seckill.labels" -}}
app.kubernetes.io/name: seckill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* What every pod has. It meets the `restricted` level of pod security. */}}
{{- define "seckill.pod" -}}
# Or a Service's variables, such as SECKILL_PORT, would pass for settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{ name: {{ quote . }} }, {{ end }}]
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "seckill.container" -}}
name: seckill
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "seckill.volumes" -}}
automountServiceAccountToken: false
volumes:
  - name: secrets
    secret:
      secretName: {{ quote .Values.existingSecret }}
      defaultMode: 0440
      items:
        {{- range .Values.secretSettings }}
        - { key: SECKILL_{{ . }}, path: {{ . }} }
        {{- end }}
  {{- with .Values.certificatesConfigMap }}
  - { name: certificates, configMap: { name: {{ quote . }} } }
  {{- end }}
{{- end }}

{{/* It ends in the list `env`, so that a caller can add to that. */}}
{{- define "seckill.settings" -}}
volumeMounts:
  - { name: secrets, mountPath: /run/secrets/seckill, readOnly: true }
  {{- if .Values.certificatesConfigMap }}
  - { name: certificates, mountPath: /etc/seckill, readOnly: true }
  {{- end }}
env:
  {{- range .Values.secretSettings }}
  - { name: SECKILL_{{ . }}_FILE, value: /run/secrets/seckill/{{ . }} }
  {{- end }}
  {{- range $name, $value := .Values.settings }}
  {{- /* YAML's numbers are floats, which would be written as 1e+06. */}}
  - { name: {{ if not (hasPrefix "OTEL_" $name) }}SECKILL_{{ end }}{{ $name }}, value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }} }
  {{- end }}
{{- end }}
