{{- if not .Values.credentials.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "tokenswarm.runObjectName" (list . "credentials"))).data -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tokenswarm.runMetadata" (list . "credentials") | nindent 2 }}
type: kubernetes.io/tls
# A tool that can't look this up, like Argo CD, renders new keys each time. The cluster keeps the first.
immutable: true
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
