{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokenswarm.metadata" (list . "coordinator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokenswarm.selector" (list . "coordinator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 7411
      from:
        - podSelector:
            matchLabels:
              {{- include "tokenswarm.selector" (list . "agent") | nindent 14 }}
    {{- if .Values.metrics.enabled }}
    - ports:
        - port: {{ .Values.metrics.port }}
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokenswarm.metadata" (list . "agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokenswarm.selector" (list . "agent") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
