{{- /* Helm deletes what a revision leaves out, and an earlier coordinator's log holds its result. */}}
{{- $current := include "tokenswarm.runObjectName" (list . "coordinator") }}
{{- range (include "tokenswarm.coordinators" . | fromJson).jobs }}
{{- if ne .metadata.name $current }}
{{- $hasEnded := false }}
{{- range dig "status" "conditions" list . }}
{{- $hasEnded = or $hasEnded (and (eq .status "True") (ne .type "Suspended")) }}
{{- end }}
{{- if not $hasEnded }}
{{- fail (printf "job/%s is still running, and two runs would measure each other. Wait for it, or delete it" .metadata.name) }}
{{- end }}
---
{{ dict "apiVersion" "batch/v1" "kind" "Job" "metadata" (pick .metadata "name" "labels" "annotations") "spec" .spec | toYaml }}
{{- end }}
{{- end }}
