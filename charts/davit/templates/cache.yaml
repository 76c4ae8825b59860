{{- include "davit.prepare" . }}
{{- $cache := .Values.cache }}
{{- if hasKey $cache "size" }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" }}
{{- $mode := eq (include "davit.podCount" .) "1" | ternary "ReadWriteOnce" "ReadWriteMany" }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "davit.metadata" (dict "root" . "suffix" "-cache" "annotations" $keep) }}
spec:
  accessModes: [{{ $cache.accessMode | default $mode }}]
  {{- if hasKey $cache "storageClass" }}
  storageClassName: {{ quote $cache.storageClass }}
  {{- end }}
  resources:
    requests:
      storage: {{ toJson $cache.size }}
{{- end }}
