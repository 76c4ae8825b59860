{{- include "davit.prepare" . }}
{{- if .Values.monitoring.rules.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml"
  | replace "__NAMESPACE__" .Release.Namespace
  | replace "__RELEASE__" (include "davit.name" .)
  | replace "__REPLICAS__" (int .Values.replicas | toString)
  | replace "__START__" (printf "%ds" (mul .Values.startup.timeoutSeconds .Values.replicas)) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "davit.metadata" (dict "root" . "labels" .Values.monitoring.rules.labels) }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
