{{- $run := dict "wait-ready" "20m" "agent-wait" "10m" }}
{{- if .Values.sim.enabled }}
{{- $_ := set $run "url" (printf "http://%s-sim:8000" (include "tokenswarm.name" .)) }}
{{- end }}
{{- range $key, $value := .Values.run }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $run (replace "_" "-" $key) $value }}
{{- end }}
{{- end }}
{{- if not (or $run.url (contains "--url" (toJson .Values.coordinator.args))) }}
{{- fail "there is no server to measure: set run.url, or sim.enabled=true" }}
{{- end }}
{{- /* As TOML, its whole numbers would gain a fraction and its nulls be lost. */}}
{{- if kindIs "map" (get $run "extra-body") }}
{{- $_ := set $run "extra-body" (get $run "extra-body" | toJson) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokenswarm.metadata" (list . "settings") | nindent 2 }}
data:
  settings.toml: |
    {{- toToml $run | trim | nindent 4 }}
