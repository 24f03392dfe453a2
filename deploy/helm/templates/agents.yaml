{{- $agents := .Values.agents }}
{{- $tolerations := $agents.tolerations | default list }}
{{- if $agents.tolerateGpuTaints }}
{{- range list "nvidia.com/gpu" "amd.com/gpu" }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tokenswarm.runMetadata" (list . "agent") | nindent 2 }}
spec:
  completionMode: Indexed
  completions: {{ $agents.count }}
  parallelism: {{ $agents.count }}
  backoffLimit: {{ add 6 $agents.count }}
  podFailurePolicy:
    rules:
      # An eviction uses up none of the retries.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # It was refused, or found no coordinator in all its wait.
      - action: FailJob
        onExitCodes: {containerName: agent, operator: In, values: [1, 2]}
  template:
    metadata:
      {{- include "tokenswarm.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "tokenswarm.pod" . | nindent 6 }}
      {{- with $agents.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $agents.affinity }}
      affinity:
        {{- toYaml $agents.affinity | nindent 8 }}
      {{- else if $agents.near.matchLabels }}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ $agents.near.topologyKey }}
                namespaces: {{ toJson $agents.near.namespaces }}
                labelSelector:
                  matchLabels: {{ toJson $agents.near.matchLabels }}
      {{- end }}
      {{- if $agents.spread }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tokenswarm.selector" (list . "agent") | nindent 14 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "tokenswarm.container" . | nindent 10 }}
          args:
            - agent
            - --join={{ include "tokenswarm.name" . }}-coordinator:7411
            - --join-wait=15m
            - --name=$(POD_NAME)
            - --credentials=/credentials
            {{- range $agents.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with .Values.apiKey.existingSecret }}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: {{ quote $.Values.apiKey.key }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml $agents.resources | nindent 12 }}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
      volumes:
        {{- include "tokenswarm.credentialsVolume" . | nindent 8 }}
