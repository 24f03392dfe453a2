{{- $name := include "tokenswarm.name" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenswarm.metadata" (list . "coordinator") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tokenswarm.selector" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: fleet, port: 7411}
    {{- if .Values.metrics.enabled }}
    - {name: metrics, port: {{ .Values.metrics.port }}}
    {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tokenswarm.runMetadata" (list . "coordinator") | nindent 2 }}
  annotations:
    tokenswarm/values: {{ include "tokenswarm.digest" . | quote }}
spec:
  # Without a volume, another pod would send all the load again.
  backoffLimit: {{ ternary 6 0 .Values.persistence.enabled }}
  podFailurePolicy:
    rules:
      {{- if .Values.persistence.enabled }}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      {{- end }}
      - action: FailJob
        onExitCodes: {containerName: coordinator, operator: In, values: [1, 2, 3, 4]}
  template:
    metadata:
      {{- include "tokenswarm.podMetadata" (list . "coordinator") | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "tokenswarm.pod" . | nindent 6 }}
      {{- range $key, $value := pick .Values.coordinator "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "tokenswarm.container" . | nindent 10 }}
          args:
            - run
            - --config=/settings/settings.toml
            - --resume=/results/$(JOB_NAME)-$(JOB_UID)
            - --log-result
            - --listen=[::]:7411
            - --expect-agents={{ .Values.agents.count }}
            - --credentials=/credentials
            {{- if .Values.metrics.enabled }}
            - --metrics-listen=[::]:{{ .Values.metrics.port }}
            {{- end }}
            {{- range .Values.coordinator.args }}
            - {{ quote . }}
            {{- end }}
          env:
            # Without it, a Job that is applied again with other settings would run nothing and say nothing.
            - name: SETTINGS_DIGEST
              value: {{ toJson .Values.run | sha256sum | trunc 16 | quote }}
            # A replaced pod resumes this Job's run. A later Job on the same volume starts its own.
            - name: JOB_NAME
              value: {{ $name | quote }}
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['controller-uid']
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: fleet, containerPort: 7411}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- end }}
          resources:
            {{- toYaml .Values.coordinator.resources | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: results, mountPath: /results}
            {{- with .Values.coordinator.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ $name }}-settings
        {{- include "tokenswarm.credentialsVolume" . | nindent 8 }}
        - name: results
          {{- if .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (printf "%s-results" $name) }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.coordinator.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
