{{/*
A name fit for a Service, of at most 40 characters: KubeRay cuts the start off names above 50. One
that had to be changed gets a hash, to stay distinct.
*/}}
{{- define "davit.safeName" -}}
{{- if and (regexMatch "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$" .) (ne . "headgroup") -}}
  {{- . -}}
{{- else -}}
  {{- $name := regexReplaceAll "[^a-z0-9]+" (lower .) "-" -}}
  {{- if not (regexMatch "^[a-z]" $name) }}{{ $name = print "d" $name }}{{ end -}}
  {{- printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum . | trunc 6) -}}
{{- end -}}
{{- end -}}

{{/* The release's name; under an alias in a parent chart, with that alias. */}}
{{- define "davit.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (eq .Chart.Name "davit") -}}
{{- include "davit.safeName" (.Values.fullnameOverride | default $name | toString) -}}
{{- end -}}

{{- define "davit.selector" -}}
app.kubernetes.io/name: davit
app.kubernetes.io/instance: {{ include "davit.name" . | quote }}
{{- end -}}

{{- define "davit.engineSelector" -}}
{{ include "davit.selector" . }}
app.kubernetes.io/component: engine
{{- end -}}

{{/* A map as YAML with text values: --set makes numbers and switches of what looks like them. */}}
{{- define "davit.text" -}}
{{- $text := dict -}}
{{- range $key, $value := . -}}
  {{- $_ := set $text $key (kindIs "string" $value | ternary $value (toJson $value)) -}}
{{- end -}}
{{- toYaml $text -}}
{{- end -}}

{{/* Takes root, and optionally suffix, labels and annotations. */}}
{{- define "davit.metadata" -}}
{{- $root := .root -}}
{{- $labels := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "davit-%s" $root.Chart.Version | replace "+" "_") -}}
{{- $labels = mergeOverwrite $labels $root.Values.commonLabels (.labels | default dict) (include "davit.selector" $root | fromYaml) -}}
metadata:
  name: {{ print (include "davit.name" $root) (.suffix | default "") | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "davit.text" $labels | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- include "davit.text" . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "davit.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
  {{- printf "%s@%s" $image.repository $image.digest -}}
{{- else -}}
  {{- printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion | toJson | trimAll "\"") -}}
{{- end -}}
{{- end -}}
