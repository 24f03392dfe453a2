{{- if .Values.sim.enabled -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenswarm.metadata" (list . "sim") | nindent 2 }}
spec:
  selector:
    {{- include "tokenswarm.selector" (list . "sim") | nindent 4 }}
  ports:
    - {name: http, port: 8000}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenswarm.metadata" (list . "sim-pods") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "tokenswarm.selector" (list . "sim") | nindent 4 }}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tokenswarm.metadata" (list . "sim") | nindent 2 }}
spec:
  replicas: {{ .Values.sim.replicas }}
  # A new run must not meet the simulator of the last.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "tokenswarm.selector" (list . "sim") | nindent 6 }}
  template:
    metadata:
      {{- include "tokenswarm.podMetadata" (list . "sim") | nindent 6 }}
    spec:
      # It has nothing to save.
      terminationGracePeriodSeconds: 1
      {{- include "tokenswarm.pod" . | nindent 6 }}
      containers:
        - name: sim
          {{- include "tokenswarm.container" . | nindent 10 }}
          args: {{ concat (list "sim" "--listen=[::]:8000") (.Values.sim.args | default list) | toJson }}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            {{- toYaml .Values.sim.resources | nindent 12 }}
{{- end }}
