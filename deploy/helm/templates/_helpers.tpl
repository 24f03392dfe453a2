{{/* Begins with a letter, as a Service's must, and is short enough for the suffixes of an Indexed Job's pods. */}}
{{- define "tokenswarm.name" -}}
{{ regexReplaceAll "^([0-9])" .Release.Name "ts-${1}" | trunc 44 | trimSuffix "-" | replace "." "-" }}
{{- end }}

{{/* These take the root and a component. */}}
{{- define "tokenswarm.selector" -}}
app.kubernetes.io/name: tokenswarm
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tokenswarm.metadata" -}}
name: {{ include "tokenswarm.name" (first .) }}-{{ last . }}
labels:
  {{- include "tokenswarm.selector" . | nindent 2 }}
{{- end }}

{{- define "tokenswarm.podMetadata" -}}
labels:
  {{- merge (include "tokenswarm.selector" . | fromYaml) (first .).Values.podLabels | toYaml | nindent 2 }}
{{- with (first .).Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the restricted Pod Security level asks of a pod and of its container. */}}
{{- define "tokenswarm.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.userId }}
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  fsGroup: {{ int64 . }}
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tokenswarm.container" -}}
{{- $tagged := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
image: {{ ternary .Values.image.repository $tagged (contains "@" .Values.image.repository) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "tokenswarm.credentialsVolume" -}}
- name: credentials
  secret:
    secretName: {{ .Values.credentials.existingSecret | default (include "tokenswarm.runObjectName" (list . "credentials")) }}
    defaultMode: 288 # 0440
{{- end }}
