{{- include "davit.prepare" . }}
{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "davit.metadata" (dict "root" .) }}
spec:
  # Losing any pod stops its replica. maxUnavailable would need a scale subresource on RayCluster.
  minAvailable: {{ sub (include "davit.podCount" .) 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "davit.engineSelector" . | nindent 6 }}
{{- end }}
