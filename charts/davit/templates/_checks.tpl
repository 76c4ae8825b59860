{{/* What the schema cannot say, and the planner would learn too late. Lists every fault at once. */}}
{{- define "davit.check" -}}
{{- $v := .Values -}}
{{- $faults := list -}}

{{- /* Only a live cluster reports kinds, so `helm template` passes without one. */ -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- if $apis.Has "apps/v1/Deployment" -}}
  {{- if not ($apis.Has "ray.io/v1/RayCluster") -}}
    {{- $faults = append $faults "This cluster has no KubeRay operator.\n  Fix: install it once: helm install davit-platform charts/davit-platform --dependency-update -n kuberay --create-namespace" -}}
  {{- end -}}
  {{- range list
    (list $v.httpRoute "httpRoute" "gateway.networking.k8s.io/v1/HTTPRoute" "the Gateway API")
    (list $v.monitoring.podMonitor "monitoring.podMonitor" "monitoring.coreos.com/v1/PodMonitor" "the Prometheus operator")
    (list $v.monitoring.rules "monitoring.rules" "monitoring.coreos.com/v1/PrometheusRule" "the Prometheus operator") -}}
    {{- if and (first .).enabled (not ($apis.Has (index . 2))) -}}
      {{- $faults = append $faults (printf "%s.enabled: this cluster has no %s\n  Fix: install %s, or set it to false" (index . 1) (base (index . 2)) (last .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if not $v.model.name -}}
  {{- $faults = append $faults "model.name: is required\n  Fix: --set model.name=Qwen/Qwen3-8B" -}}
{{- end -}}
{{- if not $v.pools -}}
  {{- $faults = append $faults "pools: the chart must be told which GPUs to ask for\n  Fix: --set pools.main.gpu=H100-80GB, with nodes and gpusPerNode if more than 1" -}}
{{- end -}}

{{- /* Python reads "1e3" or " 2" as a number; Helm's int would silently make it 0. */ -}}
{{- $numbers := dict "" (pick $v "replicas" "port" "statusPort") "ray." $v.ray "shutdown." $v.shutdown
  "startup." (pick $v.startup "timeoutSeconds" "joinTimeoutSeconds")
  "service." (pick $v.service "port") "hooks." (pick $v.hooks "scheduleTimeoutSeconds") -}}
{{- range $name, $pool := $v.pools -}}
  {{- $_ := set $numbers (printf "pools.%s." $name) (pick $pool "nodes" "gpusPerNode") -}}
  {{- $_ := set $numbers (printf "pools.%s.rdma." $name) (pick ($pool.rdma | default dict) "count") -}}
{{- end -}}
{{- range $name, $engine := $v.colocated -}}
  {{- $_ := set $numbers (printf "colocated.%s." $name) (pick $engine "port") -}}
{{- end -}}
{{- range $where, $map := $numbers -}}
  {{- range $key, $value := $map -}}
    {{- if and (kindIs "string" $value) (not (regexMatch "^[1-9][0-9]*$" (toString $value))) -}}
      {{- $faults = append $faults (printf "%s%s: the chart cannot count with the text %q\n  Fix: write digits only, without quotes" $where $key $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $caches := pick $v.cache "size" "existingClaim" "hostPath" | keys | sortAlpha -}}
{{- if gt (len $caches) 1 -}}
  {{- $faults = append $faults (printf "cache: %s each say where the cache is\n  Fix: keep one, and set the rest to null" (join " and " $caches)) -}}
{{- end -}}
{{- if and (or $v.cache.storageClass $v.cache.accessMode) (not $caches) -}}
  {{- $faults = append $faults "cache.size: is needed to make a claim\n  Fix: --set cache.size=200Gi" -}}
{{- end -}}
{{- if and $v.httpRoute.enabled (not $v.httpRoute.parentRefs) -}}
  {{- $faults = append $faults "httpRoute.parentRefs: names no Gateway\n  Fix: --set 'httpRoute.parentRefs[0].name=GATEWAY'" -}}
{{- end -}}
{{- if and $v.podDisruptionBudget.enabled (lt (int $v.replicas) 2) -}}
  {{- $faults = append $faults "podDisruptionBudget.enabled: one replica has none to stand in for it\n  Fix: set replicas to 2 or more, or this to false" -}}
{{- end -}}
{{- range $name, $engine := $v.colocated -}}
  {{- if eq (int $engine.port) ($v.service.port | default $v.port | int) -}}
    {{- $faults = append $faults (printf "colocated.%s.port: %d is the main engine's port on the Service\n  Fix: choose another" $name (int $engine.port)) -}}
  {{- end -}}
{{- end -}}

{{- /* Values end up in objects that anyone who can list pods can read. */ -}}
{{- $secrets := dict "HF_TOKEN" "hfToken" "HUGGING_FACE_HUB_TOKEN" "hfToken" "VLLM_API_KEY" "apiKey" "API_KEY" "apiKey" -}}
{{- $given := dict "vllm.env" $v.vllm.env "vllm.args" $v.vllm.args "extraEnv" dict -}}
{{- range $name, $engine := $v.colocated -}}
  {{- range $part, $map := $engine.vllm -}}
    {{- $_ := set $given (printf "colocated.%s.vllm.%s" $name $part) $map -}}
  {{- end -}}
{{- end -}}
{{- range $v.extraEnv -}}
  {{- $name := toString .name -}}
  {{- if .value }}{{ $_ := set $given.extraEnv $name true }}{{ end -}}
  {{- if has $name (list "DAVIT_ADDRESS" "DAVIT_POOL" "DAVIT_JOIN" "DAVIT_REHEARSAL" "DAVIT_VALUES" "RAY_AUTH_MODE" "RAY_AUTH_TOKEN") -}}
    {{- $faults = append $faults (printf "extraEnv: %s is the chart's to decide\n  Fix: remove it" $name) -}}
  {{- end -}}
{{- end -}}
{{- range $where, $map := $given -}}
  {{- range $name, $value := $map -}}
    {{- $key := get $secrets ($name | trimPrefix "--" | replace "-" "_" | upper) -}}
    {{- if and $key $value -}}
      {{- $faults = append $faults (printf "%s.%s: would show a secret to anyone who can read pods\n  Fix: put it in a Secret, and name that in %s.secretName" $where $name $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- range $key := concat (keys $v.podLabels) (keys $v.commonLabels) | uniq | sortAlpha -}}
  {{- if regexMatch "^(app.kubernetes.io/(name|instance|component|created-by|managed-by)|ray.io/(cluster|identifier|node-type|group))$" $key -}}
    {{- $faults = append $faults (printf "podLabels, commonLabels: Helm, KubeRay or the Service selects by %s\n  Fix: use another label" $key) -}}
  {{- end -}}
{{- end -}}

{{- if $faults }}{{ fail (printf "\nRefused:\n- %s" (join "\n- " $faults)) }}{{ end -}}
{{- end -}}
