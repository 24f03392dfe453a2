{{/*
A Job can't be changed, so an upgrade with other values makes new Jobs beside the old ones.
*/}}

{{/* Tells one set of values from another. */}}
{{- define "tokenswarm.digest" -}}
{{ list .Values .Chart.AppVersion | toJson | sha256sum | trunc 16 }}
{{- end }}

{{/* The release's coordinator Jobs in the cluster, as {"jobs": [...]}. */}}
{{- define "tokenswarm.coordinators" -}}
{{- $jobs := list }}
{{- if .Release.IsUpgrade }}
{{- range (lookup "batch/v1" "Job" .Release.Namespace "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $ours := include "tokenswarm.selector" (list $ "coordinator") | fromYaml }}
{{- if deepEqual $ours (pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component") }}
{{- $jobs = append $jobs . }}
{{- end }}
{{- end }}
{{- end }}
{{- dict "jobs" $jobs | toJson }}
{{- end }}

{{/* What follows the names of this run's Jobs and credentials. A first install has nothing. */}}
{{- define "tokenswarm.suffix" -}}
{{- $suffix := ternary (printf "-r%d" .Release.Revision) "" .Release.IsUpgrade }}
{{- $latest := dict }}
{{- range (include "tokenswarm.coordinators" . | fromJson).jobs }}
{{- if ge .metadata.creationTimestamp (dig "metadata" "creationTimestamp" "" $latest) }}
{{- $latest = . }}
{{- end }}
{{- end }}
{{- if eq (dig "metadata" "annotations" "tokenswarm/values" "" $latest) (include "tokenswarm.digest" .) }}
{{- $suffix = trimPrefix (printf "%s-coordinator" (include "tokenswarm.name" .)) $latest.metadata.name }}
{{- else if .Values.runName }}
{{- $suffix = printf "-%s%s" .Values.runName $suffix }}
{{- end }}
{{- $suffix }}
{{- end }}

{{/* These take the root and a component. */}}
{{- define "tokenswarm.runObjectName" -}}
{{- $name := printf "%s-%s%s" (include "tokenswarm.name" (first .)) (last .) (include "tokenswarm.suffix" (first .)) }}
{{- if gt (len $name) 63 }}
{{- fail (printf "the name %s is over 63 characters: shorten runName or the release's name" $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "tokenswarm.runMetadata" -}}
name: {{ include "tokenswarm.runObjectName" . }}
labels:
  {{- include "tokenswarm.selector" . | nindent 2 }}
{{- end }}
