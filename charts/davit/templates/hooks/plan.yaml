{{- include "davit.prepare" . }}
{{- if .Values.hooks.plan }}
{{- $annotations := include "davit.hookAnnotations" (dict "root" . "events" "pre-install,pre-upgrade") | fromYaml }}
{{- $_ := set $annotations "helm.sh/hook-weight" "-10" }}
apiVersion: batch/v1
kind: Job
{{ include "davit.metadata" (dict "root" . "suffix" "-plan" "annotations" $annotations) }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ add .Values.hooks.scheduleTimeoutSeconds 600 }}
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "davit.hookPod" (dict "root" . "env" true "files" true "account" .Values.serviceAccount.name
      "args" (list "kube" "plan" "/etc/davit/values.json")
      "inputName" "values" "input" (omit .Values "global" | toJson)) | nindent 4 }}
{{- end }}
