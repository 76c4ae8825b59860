{{- include "davit.prepare" . }}
{{- $scheduling := .Values.scheduling }}
{{- $labels := deepCopy $scheduling.labels }}
{{- with $scheduling.kueueQueue }}
  {{- $_ := set $labels "kueue.x-k8s.io/queue-name" . }}
{{- end }}
{{- with $scheduling.volcanoQueue }}
  {{- $_ := set $labels "volcano.sh/queue-name" . }}
  {{- $_ := set $labels "ray.io/scheduler-name" "volcano" }}
  {{- with $scheduling.priorityClassName }}{{ $_ := set $labels "ray.io/priority-class-name" . }}{{ end }}
{{- end }}
{{- $spec := include "davit.raySpec" . | fromJson | toYaml }}
{{- range until (int .Values.replicas) }}
---
apiVersion: ray.io/v1
kind: RayCluster
{{ include "davit.metadata" (dict "root" $ "suffix" (printf "-%d" .) "labels" $labels) }}
spec: {{- $spec | nindent 2 }}
{{- end }}
