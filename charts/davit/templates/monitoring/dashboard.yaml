{{- include "davit.prepare" . }}
{{- if .Values.monitoring.dashboard.enabled }}
{{- $name := include "davit.name" . }}
{{- $labels := .Values.monitoring.dashboard.labels | default (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
{{ include "davit.metadata" (dict "root" . "suffix" "-dashboard" "labels" $labels) }}
data:
  davit-{{ .Release.Namespace }}-{{ $name }}.json: |
    {{- .Files.Get "files/dashboard.json"
      | replace "__NAMESPACE__" .Release.Namespace
      | replace "__RELEASE__" $name
      | replace "__UID__" (printf "%s/%s" .Release.Namespace $name | sha256sum | trunc 12)
      | nindent 4 }}
{{- end }}
