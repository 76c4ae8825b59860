{{- /*
KubeRay has no rolling update, so a Job does it, before Helm applies the release: a failure then
leaves the other replicas' RayClusters as they were. A second Job, afterwards, rolls what had to wait
for a new claim or account, and waits for every replica.
*/}}
{{- include "davit.prepare" . }}
{{- $name := include "davit.name" . }}
{{- $clusters := list }}
{{- range until (int .Values.replicas) }}{{ $clusters = append $clusters (printf "%s-%d" $name .) }}{{ end }}
{{- $needs := dict }}
{{- if hasKey .Values.cache "size" }}{{ $_ := set $needs "persistentvolumeclaims" (print $name "-cache") }}{{ end }}
{{- if not .Values.serviceAccount.name }}{{ $_ := set $needs "serviceaccounts" $name }}{{ end }}
{{- $order := dict
  "namespace" .Release.Namespace
  "clusters" $clusters
  "spec" (include "davit.raySpec" . | fromJson)
  "urls" (include "davit.urls" . | fromJson)
  "timeoutSeconds" (add (include "davit.stopSeconds" .) .Values.hooks.scheduleTimeoutSeconds (include "davit.startSeconds" .)) }}

{{- range list
  (dict "job" "rollout" "events" "pre-upgrade,pre-rollback" "needs" $needs "wait" false)
  (dict "job" "wait" "events" (print (ternary "post-install," "" $.Values.hooks.wait) "post-upgrade,post-rollback") "needs" dict "wait" $.Values.hooks.wait) }}
{{- $account := printf "%s-%s" $name .job }}
{{- $rights := dict "root" $ "suffix" (print "-" .job) "annotations" (dict "helm.sh/hook" .events
  "helm.sh/hook-weight" "-5" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed") }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "davit.metadata" $rights }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "davit.metadata" $rights }}
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    resourceNames: {{ toJson $clusters }}
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  {{- range $resource, $object := .needs }}
  - apiGroups: [""]
    resources: [{{ $resource }}]
    resourceNames: [{{ quote $object }}]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "davit.metadata" $rights }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "davit.metadata" (dict "root" $ "suffix" (print "-" .job) "annotations" (include "davit.hookAnnotations" (dict "root" $ "events" .events) | fromYaml)) }}
spec:
  backoffLimit: 0
  # A Job whose node is drained starts again and carries on.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "davit.hookPod" (dict "root" $ "account" $account "token" true
      "args" (list "kube" "rollout" "/etc/davit/order.json")
      "inputName" "order" "input" (mergeOverwrite (pick . "needs" "wait") $order | toJson)) | nindent 4 }}
{{- end }}
