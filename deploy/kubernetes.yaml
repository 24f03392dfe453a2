# Made by deploy/render-manifest. docs/kubernetes.md has the steps.
---
# Source: tokenswarm/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: tokenswarm-settings
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: settings
data:
  settings.toml: |
    agent-wait = "10m"
    concurrency = [1.0, 8.0, 32.0]
    contexts = ["1k", "8k"]
    duration = "10s"
    max-tokens = 512.0
    url = "http://tokenswarm-sim:8000"
    wait-ready = "20m"

---
# Source: tokenswarm/templates/coordinator.yaml
apiVersion: v1
kind: Service
metadata:
  name: tokenswarm-coordinator
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: coordinator
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: coordinator
  ports:
    - {name: fleet, port: 7411}
---
# Source: tokenswarm/templates/sim.yaml
apiVersion: v1
kind: Service
metadata:
  name: tokenswarm-sim
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: sim
spec:
  selector:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: sim
  ports:
    - {name: http, port: 8000}
---
# Source: tokenswarm/templates/sim.yaml
apiVersion: v1
kind: Service
metadata:
  name: tokenswarm-sim-pods
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: sim-pods
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: sim
  ports:
    - {name: http, port: 8000}
---
# Source: tokenswarm/templates/sim.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenswarm-sim
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: sim
spec:
  replicas: 1
  # A new run must not meet the simulator of the last.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenswarm
      app.kubernetes.io/instance: "tokenswarm"
      app.kubernetes.io/component: sim
  template:
    metadata:
      labels:
        app.kubernetes.io/component: sim
        app.kubernetes.io/instance: tokenswarm
        app.kubernetes.io/name: tokenswarm
    spec:
      # It has nothing to save.
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sim
          image: "tokenswarm:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: ["sim","--listen=[::]:8000"]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests:
              cpu: 100m
              memory: 128Mi

---
# Source: tokenswarm/templates/agents.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: tokenswarm-agent
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: agent
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 8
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
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: tokenswarm
        app.kubernetes.io/name: tokenswarm
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
        - effect: NoSchedule
          key: amd.com/gpu
          operator: Exists
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tokenswarm
              app.kubernetes.io/instance: "tokenswarm"
              app.kubernetes.io/component: agent
      containers:
        - name: agent
          image: "tokenswarm:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args:
            - agent
            - --join=tokenswarm-coordinator:7411
            - --join-wait=15m
            - --name=$(POD_NAME)
            - --credentials=/credentials
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          resources:
            requests:
              cpu: 250m
              memory: 128Mi
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
      volumes:
        - name: credentials
          secret:
            secretName: tokenswarm-credentials
            defaultMode: 288 # 0440

---
# Source: tokenswarm/templates/coordinator.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: tokenswarm-coordinator
  labels:
    app.kubernetes.io/name: tokenswarm
    app.kubernetes.io/instance: "tokenswarm"
    app.kubernetes.io/component: coordinator
  annotations:
    tokenswarm/values: "b6f0958361834d78"
spec:
  # Without a volume, another pod would send all the load again.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {containerName: coordinator, operator: In, values: [1, 2, 3, 4]}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: coordinator
        app.kubernetes.io/instance: tokenswarm
        app.kubernetes.io/name: tokenswarm
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: coordinator
          image: "tokenswarm:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args:
            - run
            - --config=/settings/settings.toml
            - --resume=/results/$(JOB_NAME)-$(JOB_UID)
            - --log-result
            - --listen=[::]:7411
            - --expect-agents=2
            - --credentials=/credentials
          env:
            # Without it, a Job that is applied again with other settings would run nothing and say nothing.
            - name: SETTINGS_DIGEST
              value: "078adeb7fe28e6a3"
            # A replaced pod resumes this Job's run. A later Job on the same volume starts its own.
            - name: JOB_NAME
              value: "tokenswarm"
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['controller-uid']
          ports:
            - {name: fleet, containerPort: 7411}
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - name: settings
          configMap:
            name: tokenswarm-settings
        - name: credentials
          secret:
            secretName: tokenswarm-credentials
            defaultMode: 288 # 0440
        - name: results
          emptyDir: {}
