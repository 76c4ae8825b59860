{{/*
Every template starts with this. It brings .Values, in place, to the form that Python reads them
in, where null means the default. Helm itself drops a default that an overlay nulls, and
--reuse-values hides new ones, hence the copy of values.yaml under files/.
*/}}
{{- define "davit.prepare" -}}
{{- include "davit.dropNulls" .Values -}}
{{- include "davit.fill" (list .Values (.Files.Get "files/defaults.json" | fromJson)) -}}
{{- include "davit.assignPorts" .Values -}}
{{- include "davit.check" . -}}
{{- end -}}

{{/* Within vllm.args a null can be part of a flag's JSON. */}}
{{- define "davit.dropNulls" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $ $key -}}
  {{- else if and (kindIs "map" $value) (not (has $key (list "args" "global"))) -}}
    {{- include "davit.dropNulls" $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "davit.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := last . -}}
  {{- $value := get $values $key -}}
  {{- if not (hasKey $values $key) -}}
    {{- $_ := set $values $key $default -}}
  {{- else if kindIs "map" $default -}}
    {{- include "davit.fill" (list $value $default) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Writes out each colocated engine's port, so that the Service and the pods agree on it. */}}
{{- define "davit.assignPorts" -}}
{{- $taken := list (int .port) (int .statusPort) (int .ray.port) -}}
{{- range .colocated }}{{ $taken = append $taken (int .port) }}{{ end -}}
{{- $first := int .port -}}
{{- range $engine := .colocated -}}
  {{- range $port := untilStep $first (add $first (len $taken) 1 | int) 1 -}}
    {{- if not (or $engine.port (has $port $taken)) -}}
      {{- $_ := set $engine "port" $port -}}
      {{- $taken = append $taken $port -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/*
What `davit serve` is given. All else stays out, because a change here restarts the pods.
*/}}
{{- define "davit.engineValues" -}}
{{- $values := pick .Values "model" "parallelism" "memory" "vllm" "colocated" "port" "statusPort" "ray" "startup" "shutdown" "recovery" -}}
{{- $pools := dict -}}
{{- range $name, $pool := .Values.pools -}}
  {{- $_ := set $pools $name (pick $pool "gpu" "gpuMemory" "nodes" "gpusPerNode") -}}
{{- end -}}
{{- set $values "pools" $pools | toJson -}}
{{- end -}}

{{/* The engines as {name, portName, port, servicePort}, under the key `all`. */}}
{{- define "davit.engines" -}}
{{- $port := int .Values.port -}}
{{- $all := list (dict "name" "main" "portName" "http" "port" $port "servicePort" (.Values.service.port | default $port | int)) -}}
{{- range $name, $engine := .Values.colocated -}}
  {{- $port := int $engine.port -}}
  {{- $all = append $all (dict "name" $name "portName" (printf "http-%d" $port) "port" $port "servicePort" $port) -}}
{{- end -}}
{{- dict "all" $all | toJson -}}
{{- end -}}

{{/* The pool with the most GPUs on a node, then the first by name: as the planner chooses. */}}
{{- define "davit.headPool" -}}
{{- $best := "" -}}
{{- $most := 0 -}}
{{- range $name, $pool := .Values.pools -}}
  {{- $gpus := $pool.gpusPerNode | default 1 | int -}}
  {{- if gt $gpus $most }}{{ $best = $name }}{{ $most = $gpus }}{{ end -}}
{{- end -}}
{{- $best -}}
{{- end -}}

{{- define "davit.podCount" -}}
{{- $nodes := 0 -}}
{{- range .Values.pools }}{{ $nodes = add $nodes (.nodes | default 1) }}{{ end -}}
{{- mul $nodes .Values.replicas -}}
{{- end -}}

{{/* The longest that a start and a stop may take, with slack for Davit to report first. */}}
{{- define "davit.startSeconds" -}}
{{- add .Values.startup.timeoutSeconds (.Values.startup.joinTimeoutSeconds | default .Values.startup.timeoutSeconds) 60 -}}
{{- end -}}

{{- define "davit.stopSeconds" -}}
{{- add .Values.shutdown.delaySeconds .Values.shutdown.graceSeconds 30 -}}
{{- end -}}
