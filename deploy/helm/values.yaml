# The settings of the run: any flag of `tokenswarm run --help`, as in a config file. `url` is needed.
# `search: true` makes it a search, `profile: true` a profile, and `trace: PATH` a replay of a file in coordinator.volumes.
#   run:
#     url: http://vllm.inference:8000
#     contexts: [8k, 32k]
#     meta: {gpu: H100}
run: {}

# Follows the Jobs' names. With a tool that only renders the chart, like Argo CD, change it to start another run.
runName: ""

image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: tokenswarm
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The server's API key. Only the agents get it.
apiKey:
  existingSecret: ""
  key: api-key

# A Secret with ca.crt, tls.crt and tls.key for the link. By default the chart makes one.
credentials:
  existingSecret: ""

agents:
  count: 2
  # A CPU limit throttles an agent, and then its cells are client-limited.
  resources:
    requests: {cpu: 250m, memory: 128Mi}
  # Prefer the nodes, or the zones, of the pods with these labels.
  near:
    matchLabels: {}
    namespaces: []
    topologyKey: kubernetes.io/hostname
  # Prefer a different node for each agent.
  spread: true
  # Allow GPU nodes. No GPU is asked for.
  tolerateGpuTaints: true
  tolerations: []
  nodeSelector: {}
  # Replaces what `near` makes.
  affinity: {}
  # Further flags of `tokenswarm agent`, such as --allow-target.
  args: []

coordinator:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  tolerations: []
  nodeSelector: {}
  affinity: {}
  # Further flags, for those that hold a secret: "--proxy=$(PROXY)", with PROXY from a Secret in `env`.
  args: []
  # For files that the settings name, such as `ca-cert` or `client-key`.
  volumes: []
  volumeMounts: []

# Keeps the result on a volume, from which a replaced coordinator resumes.
persistence:
  enabled: false
  existingClaim: ""
  storageClass: ""
  size: 1Gi

# The coordinator serves /metrics on this port.
metrics:
  enabled: false
  port: 9464

# Lets only the agents reach the coordinator, and nothing reach the agents.
networkPolicy:
  enabled: false
  # Who may read the metrics, as a NetworkPolicy's `from`. Empty: anyone.
  metricsFrom: []

# For the coordinator and the agents, such as OTEL_EXPORTER_OTLP_ENDPOINT, RUST_LOG or TOKENSWARM_LOG_FORMAT.
env: []
podLabels: {}
podAnnotations: {}

# The user and group of every pod. null leaves the choice to the cluster, as OpenShift needs.
userId: 65532

# Measures a simulated server, so that no GPU is needed.
sim:
  enabled: false
  # With several, set run.metrics-url to their headless Service, such as bench-sim-pods:8000.
  replicas: 1
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
