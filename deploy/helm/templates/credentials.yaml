{{- if not .Values.credentials.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-credentials" (include "tokenswarm.name" .))).data -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tokenswarm.metadata" (list . "credentials") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- if $kept }}
  {{- toYaml $kept | nindent 2 }}
  {{- else }}
  {{- $authority := genCA "tokenswarm fleet" 30 }}
  {{- $certificate := genSignedCert "tokenswarm" nil (list "tokenswarm") 30 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}
