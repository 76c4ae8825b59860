{{- include "davit.prepare" . }}
{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $name := include "davit.name" . }}
{{- $hooks := include "davit.selector" . | fromYaml | merge (dict "app.kubernetes.io/component" "hook") }}
{{- $hooks = dict "podSelector" (dict "matchLabels" $hooks) }}
{{- range until (int .Values.replicas) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "davit.metadata" (dict "root" $ "suffix" (printf "-%d" .)) }}
spec:
  podSelector:
    matchLabels: {ray.io/cluster: {{ $name }}-{{ . }}}
  policyTypes: [Ingress]
  ingress:
    # Ray, NCCL, Gloo and vLLM's sockets choose their ports at random.
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: {{ $name }}-{{ . }}}
    - ports:
        {{- range (include "davit.engines" $ | fromJson).all }}
        - port: {{ .portName }}
        {{- end }}
      {{- with $policy.clients }}
      from: {{- concat . (list $hooks) $policy.monitoring | toYaml | nindent 8 }}
      {{- end }}
    - ports:
        - port: metrics
      from: {{- append ($policy.monitoring | default (list (dict "namespaceSelector" dict))) $hooks | toYaml | nindent 8 }}
{{- end }}
{{- end }}
