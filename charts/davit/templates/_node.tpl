{{/* Takes root, pool and head. The pod template of one GPU node. */}}
{{- define "davit.node" -}}
{{- $root := .root -}}
{{- $v := $root.Values -}}
{{- $name := include "davit.name" $root -}}
{{- $pool := get $v.pools .pool -}}
{{- $own := dict "davit/values" (include "davit.engineValues" $root) "ray.io/overwrite-container-cmd" "true" -}}
metadata:
  labels: {{- mergeOverwrite (deepCopy $v.podLabels) (include "davit.engineSelector" $root | fromYaml) | include "davit.text" | nindent 4 }}
  annotations: {{- mergeOverwrite (deepCopy $v.podAnnotations) ($pool.podAnnotations | default dict) $own | include "davit.text" | nindent 4 }}
spec:
  {{- include "davit.podBasics" $root | nindent 2 }}
  {{- include "davit.placement" . | nindent 2 }}
  serviceAccountName: {{ $v.serviceAccount.name | default $name | quote }}
  automountServiceAccountToken: false
  {{- with $v.scheduling.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  terminationGracePeriodSeconds: {{ include "davit.stopSeconds" $root }}
  containers:
    - name: davit
      {{- include "davit.containerBasics" $root | nindent 6 }}
      args:
        - serve
        - --values=/etc/davit/values.json
        {{- if not .head }}
        # KubeRay sets this to the name of the replica's head Service.
        - --join=$(FQ_RAY_IP)
        {{- end }}
      env:
        - {name: DAVIT_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: DAVIT_POOL, value: {{ quote .pool }}}
        {{- include "davit.env" (dict "root" $root "optional" false) | nindent 8 }}
      {{- with $v.extraEnvFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        # KubeRay adds a port 8080 unless one is called metrics.
        - {name: metrics, containerPort: {{ int $v.statusPort }}, protocol: TCP}
        {{- if .head }}
        - {name: gcs-server, containerPort: {{ int $v.ray.port }}, protocol: TCP}
        {{- range (include "davit.engines" $root | fromJson).all }}
        - {name: {{ .portName }}, containerPort: {{ int .port }}, protocol: TCP}
        {{- end }}
        {{- end }}
      {{- include "davit.nodeResources" . | nindent 6 }}
      startupProbe:
        httpGet: {path: /startupz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: {{ div (include "davit.startSeconds" $root) 2 }}
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 2
      # Davit restarts a dead or hung engine itself; this catches Davit.
      livenessProbe:
        httpGet: {path: /livez, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      volumeMounts:
        {{- include "davit.inputMounts" . | nindent 8 }}
        - {name: davit-cache, mountPath: /cache}
        - {name: davit-shm, mountPath: /dev/shm}
        {{- with $v.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    {{- include "davit.inputVolume" "values" | nindent 4 }}
    {{- $claim := ternary (print $name "-cache") $v.cache.existingClaim (hasKey $v.cache "size") }}
    {{- include "davit.cacheVolume" (dict "claim" $claim "hostPath" $v.cache.hostPath) | nindent 4 }}
    - name: davit-shm
      emptyDir: {medium: Memory, sizeLimit: {{ $pool.shmSize | default $v.shmSize | default "16Gi" | toJson }}}
    {{- with $v.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end -}}

{{/* No limits by default: loading takes a burst of CPU and memory that a limit turns into a kill. */}}
{{- define "davit.nodeResources" -}}
{{- $v := .root.Values -}}
{{- $pool := get $v.pools .pool -}}
{{- if $v.rehearsal.enabled -}}
  {{- include "davit.resources" (dict "given" (list $v.rehearsal.resources) "requests" (dict "cpu" "250m" "memory" "2Gi")) -}}
{{- else -}}
  {{- $gpus := $pool.gpusPerNode | default 1 | int -}}
  {{- $devices := dict ($pool.gpuResource | default "nvidia.com/gpu") $gpus -}}
  {{- with $pool.rdma }}{{ $_ := set $devices .resource (.count | default 1 | int) }}{{ end -}}
  {{- $requests := dict "cpu" (mul 2 $gpus | add 1) "memory" (printf "%dGi" (mul 8 $gpus | add 4)) -}}
  {{- include "davit.resources" (dict "given" (list $v.resources ($pool.resources | default dict)) "requests" $requests "devices" $devices) -}}
{{- end -}}
{{- end -}}

{{/*
The spec of every replica's RayCluster, as JSON. Each pod is marked with a hash of it, by which the
rollout knows the pods to replace.
*/}}
{{- define "davit.raySpec" -}}
{{- $spec := include "davit.unmarkedRaySpec" . | fromYaml -}}
{{- with $spec.Error }}{{ fail . }}{{ end -}}
{{- $revision := toJson $spec | sha256sum | trunc 12 -}}
{{- range append ($spec.workerGroupSpecs | default list) $spec.headGroupSpec -}}
  {{- $_ := set .template.metadata.annotations "davit/revision" $revision -}}
{{- end -}}
{{- toJson $spec -}}
{{- end -}}

{{- define "davit.unmarkedRaySpec" -}}
{{- $head := include "davit.headPool" . -}}
rayVersion: {{ .Chart.Annotations.rayVersion | quote }}
# KubeRay draws a token for each replica, and keeps it in a Secret.
authOptions: {mode: token}
headGroupSpec:
  rayStartParams: {port: "{{ int .Values.ray.port }}"}
  # Workers must find the head before it is ready, whatever the operator's own default.
  headService:
    spec: {clusterIP: None, publishNotReadyAddresses: true}
  template: {{- include "davit.node" (dict "root" . "pool" $head "head" true) | nindent 4 }}
{{- if gt (include "davit.podCount" . | int) (int .Values.replicas) }}
workerGroupSpecs:
{{- end }}
{{- range $name, $pool := .Values.pools }}
{{- with sub ($pool.nodes | default 1) (eq $name $head | ternary 1 0) }}
  - groupName: {{ include "davit.safeName" $name | quote }}
    replicas: {{ . }}
    minReplicas: {{ . }}
    maxReplicas: {{ . }}
    rayStartParams: {}
    template: {{- include "davit.node" (dict "root" $ "pool" $name "head" false) | nindent 6 }}
{{- end }}
{{- end }}
{{- end -}}
