{{- include "davit.prepare" . }}
{{- if .Values.monitoring.podMonitor.enabled }}
{{- $ports := list "metrics" }}
{{- range (include "davit.engines" . | fromJson).all }}{{ $ports = append $ports .portName }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "davit.metadata" (dict "root" . "labels" .Values.monitoring.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "davit.engineSelector" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $ports }}
    - port: {{ . }}
      path: /metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: release}
        - {sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster], targetLabel: replica}
        - {sourceLabels: [__meta_kubernetes_pod_label_ray_io_node_type], targetLabel: role}
    {{- end }}
{{- end }}
