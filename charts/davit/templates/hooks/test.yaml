{{- include "davit.prepare" . }}
{{- $pod := include "davit.hookPod" (dict "root" . "env" true "account" .Values.serviceAccount.name
  "args" (list "kube" "test" "/etc/davit/urls.json") "inputName" "urls" "input" (include "davit.urls" .)) | fromYaml }}
{{- $annotations := include "davit.hookAnnotations" (dict "root" . "events" "test") | fromYaml | merge $pod.metadata.annotations }}
apiVersion: v1
kind: Pod
{{ include "davit.metadata" (dict "root" . "suffix" "-test" "labels" $pod.metadata.labels "annotations" $annotations) }}
spec: {{- toYaml $pod.spec | nindent 2 }}
