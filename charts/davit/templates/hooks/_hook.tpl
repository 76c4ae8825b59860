{{/*
Takes root and events. Helm prints a failed hook's log from 3.18 on; before that, or on request,
the hook is kept for reading. Otherwise it goes, because uninstall does not remove hooks.
*/}}
{{- define "davit.hookAnnotations" -}}
{{- $keep := or .root.Values.hooks.keepFailed (semverCompare "<3.18.0-0" .root.Capabilities.HelmVersion.Version) -}}
helm.sh/hook: {{ .events }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if not $keep }},hook-failed{{ end }}
helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
{{- end -}}

{{/*
Takes root, args, inputName and input; optionally account, token (whether the API server is called),
env (whether it gets the engine's variables) and files (whether it gets the user's volumes).
*/}}
{{- define "davit.hookPod" -}}
{{- $root := .root -}}
{{- $v := $root.Values -}}
{{- $cache := ternary (dict "claim" $v.cache.existingClaim "hostPath" $v.cache.hostPath) dict (not (not .files)) -}}
{{- $pool := include "davit.placement" (dict "root" $root "pool" (include "davit.headPool" $root)) | fromYaml -}}
{{- /* Volumes may exist only on the GPU nodes, or be attached to the head's. */ -}}
{{- $pinned := and .files (or $cache.claim $cache.hostPath $v.extraVolumes) (not $v.hooks.nodeSelector) -}}
{{- $labels := include "davit.selector" $root | fromYaml | merge (dict "app.kubernetes.io/component" "hook") -}}
metadata:
  labels: {{- mergeOverwrite (deepCopy $v.podLabels) $labels | include "davit.text" | nindent 4 }}
  annotations: {{- set (deepCopy $v.hooks.podAnnotations) (print "davit/" .inputName) .input | include "davit.text" | nindent 4 }}
spec:
  {{- include "davit.podBasics" $root | nindent 2 }}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  {{- with .account }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  automountServiceAccountToken: {{ not (not .token) }}
  {{- with concat ($pool.tolerations | default list) $v.hooks.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with ternary $pool.nodeSelector $v.hooks.nodeSelector (not (not $pinned)) }}
  nodeSelector: {{- include "davit.text" . | nindent 4 }}
  {{- end }}
  affinity:
    {{- with and $pinned ($pool.affinity).nodeAffinity }}
    nodeAffinity: {{- toYaml . | nindent 6 }}
    {{- end }}
    # A head's node already has the image, which is large.
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                {{- include "davit.engineSelector" $root | nindent 16 }}
                ray.io/node-type: head
  containers:
    - name: davit
      {{- include "davit.containerBasics" $root | nindent 6 }}
      args: {{ toJson .args }}
      env:
        # The base image asks NVIDIA's runtime for every GPU of the node.
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        {{- if .env }}
        {{- include "davit.env" (dict "root" $root "optional" true) | nindent 8 }}
        {{- end }}
      {{- with and .env $v.extraEnvFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "davit.resources" (dict "given" (list $v.hooks.resources) "requests" (dict "cpu" "100m" "memory" "256Mi")) | nindent 6 }}
      volumeMounts:
        {{- include "davit.inputMounts" . | nindent 8 }}
        - {name: davit-cache, mountPath: /cache}
        {{- with and .files $v.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    {{- include "davit.inputVolume" .inputName | nindent 4 }}
    {{- include "davit.cacheVolume" $cache | nindent 4 }}
    {{- with and .files $v.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end -}}

{{/* Each engine's address on the Service, by name, as JSON. */}}
{{- define "davit.urls" -}}
{{- $urls := dict -}}
{{- range (include "davit.engines" . | fromJson).all -}}
  {{- $_ := set $urls .name (printf "http://%s.%s.svc:%d" (include "davit.name" $) $.Release.Namespace (int .servicePort)) -}}
{{- end -}}
{{- toJson $urls -}}
{{- end -}}
