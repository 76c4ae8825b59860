{{/* The parts that the GPU pods and the hooks' pods share. */}}

{{/* `auto` leaves a field to the cluster, as OpenShift wants for fsGroup. */}}
{{- define "davit.podBasics" -}}
{{- $context := dict "runAsNonRoot" true "fsGroup" 2000 "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- range $key, $value := .Values.podSecurityContext -}}
  {{- $_ := set $context $key $value -}}
  {{- if eq (toString $value) "auto" }}{{ $_ := unset $context $key }}{{ end -}}
{{- end -}}
securityContext: {{- toYaml $context | nindent 2 }}
# A Service named vllm would otherwise set VLLM_PORT, which is not the HTTP port.
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "davit.containerBasics" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
image: {{ include "davit.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [davit]
securityContext: {{- mergeOverwrite $context .Values.securityContext | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/*
Takes given (a list of resources, the last winning), requests (for what they leave open) and
optionally devices.
*/}}
{{- define "davit.resources" -}}
{{- $requests := dict -}}
{{- $limits := dict -}}
{{- range .given -}}
  {{- $requests = mergeOverwrite $requests (.requests | default dict) -}}
  {{- $limits = mergeOverwrite $limits (.limits | default dict) -}}
{{- end -}}
{{- range $name, $amount := .requests -}}
  {{- if not (or (hasKey $requests $name) (hasKey $limits $name)) -}}
    {{- $_ := set $requests $name $amount -}}
  {{- end -}}
{{- end -}}
{{- range $name, $count := .devices -}}
  {{- $_ := set $requests $name $count -}}
  {{- $_ := set $limits $name $count -}}
{{- end -}}
resources:
  requests: {{- include "davit.text" $requests | nindent 4 }}
  {{- with $limits }}
  limits: {{- include "davit.text" . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Takes root and pool. Where that pool's pods may run; anywhere, in a rehearsal. */}}
{{- define "davit.placement" -}}
{{- $v := .root.Values -}}
{{- $pool := get $v.pools .pool -}}
{{- if not $v.rehearsal.enabled -}}
{{- $taint := dict "key" ($pool.gpuResource | default "nvidia.com/gpu") "operator" "Exists" "effect" "NoSchedule" -}}
{{- $gpuNode := set (deepCopy $taint) "key" "nvidia.com/gpu" -}}
tolerations: {{- concat (list $gpuNode $taint) $v.tolerations ($pool.tolerations | default list) | uniq | toYaml | nindent 2 }}
{{- with mergeOverwrite (deepCopy $v.nodeSelector) ($pool.nodeSelector | default dict) }}
nodeSelector: {{- include "davit.text" . | nindent 2 }}
{{- end }}
{{- with mergeOverwrite (deepCopy $v.affinity) ($pool.affinity | default dict) }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $pool.runtimeClassName | default $v.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end -}}
{{- end -}}

{{/* Takes root, and optional: whether the container starts even if a Secret is missing. */}}
{{- define "davit.env" -}}
{{- $v := .root.Values -}}
{{- range $name, $source := dict "HF_TOKEN" $v.hfToken "VLLM_API_KEY" $v.apiKey }}
{{- if $source.secretName }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      name: {{ quote $source.secretName }}
      key: {{ quote $source.key }}
      optional: {{ $.optional }}
{{- end }}
{{- end }}
{{- if $v.rehearsal.enabled }}
- {name: DAVIT_REHEARSAL, value: "1"}
{{- end }}
{{- range $v.extraEnv }}
- {{ mergeOverwrite (deepCopy .) (pick . "value" | include "davit.text" | fromYaml) | toJson }}
{{- end }}
{{- end -}}

{{/*
The pod's input is one of its own annotations, seen as a file. Unlike a ConfigMap it cannot change
under a running pod, so a container that restarts during an upgrade keeps its settings.
*/}}
{{- define "davit.inputVolume" -}}
- name: davit-input
  downwardAPI:
    items:
      - path: {{ . }}.json
        fieldRef:
          fieldPath: metadata.annotations['davit/{{ . }}']
- {name: davit-tmp, emptyDir: {}}
{{- end -}}

{{- define "davit.inputMounts" -}}
- {name: davit-input, mountPath: /etc/davit, readOnly: true}
- {name: davit-tmp, mountPath: /tmp}
{{- end -}}

{{/* Takes claim or hostPath, or neither. */}}
{{- define "davit.cacheVolume" -}}
- name: davit-cache
  {{- if .claim }}
  persistentVolumeClaim: {claimName: {{ quote .claim }}}
  {{- else if .hostPath }}
  hostPath: {path: {{ quote .hostPath }}, type: Directory}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end -}}
