{{- include "davit.prepare" . }}
{{- $route := .Values.httpRoute }}
{{- if $route.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "davit.metadata" (dict "root" . "annotations" $route.annotations) }}
spec:
  parentRefs: {{- toYaml $route.parentRefs | nindent 4 }}
  {{- with $route.hostnames }}
  hostnames: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - backendRefs:
        - name: {{ include "davit.name" . | quote }}
          port: {{ .Values.service.port | default .Values.port | int }}
      timeouts:
        request: {{ quote $route.timeout }}
{{- end }}
