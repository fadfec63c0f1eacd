{{- $needed := list "DATABASE_URL" "REDIS_URL" "AMQP_URL" "ADMIN_KEY" }}
{{- $secrets := concat $needed (list "JWT_SECRET" "API_KEYS" "WEBHOOKS" "LOCK_URLS" "STRIPE_KEY" "STRIPE_WEBHOOK_SECRET" "ALIPAY_KEY" "ALIPAY_PUBLIC_KEY") }}
{{- if not .Values.settings.JWKS_URL }}
{{- $needed = append $needed "JWT_SECRET" }}
{{- end }}
{{- range $needed }}
{{- if not (has . $.Values.secretSettings) }}
{{- fail (printf "secretSettings lacks %s" .) }}
{{- end }}
{{- end }}

{{- range keys .Values.settings }}
{{- if has . $secrets }}
{{- fail (printf "settings.%s is a secret: put it into the Secret, and name it in secretSettings" .) }}
{{- else if has . (list "ROLE" "LISTEN" "METRICS_LISTEN" "NO_MIGRATE" "DRAIN_SECONDS" "INSTANCE_NAME") }}
{{- fail (printf "settings.%s is the chart's to set" .) }}
{{- else if and (hasPrefix "OTEL_" .) (hasSuffix "_HEADERS" .) }}
{{- fail (printf "settings.%s holds secrets: send traces to a collector in the cluster, and have that add them" .) }}
{{- else if hasPrefix "SECKILL_" . }}
{{- fail (printf "write settings.%s without SECKILL_" .) }}
{{- end }}
{{- end }}

{{- /* YAML's numbers are floats, which round from 2^53 on. */}}
{{- range $name, $value := .Values.settings }}
{{- if and (kindIs "float64" $value) (ge $value 9007199254740992.0) }}
{{- fail (printf "settings.%s is too long for a number: put it in quotes" $name) }}
{{- end }}
{{- end }}

{{- range .Values.api.autoscaling.schedule }}
{{- if or (not $.Values.api.autoscaling.enabled) (gt (int .minReplicas) (int $.Values.api.autoscaling.maxReplicas)) }}
{{- fail (printf "the schedule %s needs autoscaling to be enabled, with a maxReplicas of %v or more" .name .minReplicas) }}
{{- end }}
{{- end }}

{{- /* Under `helm template` there is no cluster to ask, and even this list is empty. */}}
{{- if lookup "v1" "ServiceAccount" .Release.Namespace "" }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace .Values.existingSecret }}
{{- if not $secret }}
{{- fail (printf "the namespace %s has no Secret %s" .Release.Namespace .Values.existingSecret) }}
{{- end }}
{{- $missing := list }}
{{- range .Values.secretSettings }}
{{- if not (get ($secret.data | default dict) (print "SECKILL_" .)) }}
{{- $missing = append $missing (print "SECKILL_" .) }}
{{- end }}
{{- end }}
{{- range $secrets }}
{{- if and (get ($secret.data | default dict) (print "SECKILL_" .)) (not (has . $.Values.secretSettings)) }}
{{- fail (printf "the Secret %s has SECKILL_%s, which would be ignored: name %s in secretSettings" $.Values.existingSecret . .) }}
{{- end }}
{{- end }}
{{- with $missing }}
{{- fail (printf "the Secret %s lacks %s" $.Values.existingSecret (join ", " .)) }}
{{- end }}
{{- end }}
