image:
  repository: ""  # required: where you pushed the build of deploy/Containerfile
  tag: ""         # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that you create, with the keys `token` and `read-token`, and `route-token` for routers.
tokenSecret: thermoledger-tokens

# Services whose endpoints are dcgm-exporters: namespace, name, and port if it has several.
# Their namespaces must exist.
exporters:
  - namespace: gpu-operator
    name: nvidia-dcgm-exporter

# Taints, labels and a condition on nodes with findings or much debt.
marks:
  enabled: true
  dryRun: true  # while this is true, the servers cannot change a node
  maxShare: 0.1
  debtMinutes: 60
  findings: [missing, power_brake, stuck_slow, cooling_drift, hot_peer]
  holdSeconds: 600
  intervalSeconds: 30
  # Keeps the servers' right to patch nodes to their own marks. It needs Kubernetes 1.30.
  admissionPolicy: true

# More TOML for every process: any section except [kubernetes].
# The chart's probes and addresses assume that [serve] has no TLS.
settings: ""

# The namespaces of the `services` that [gateways] names in `settings`, which the server may list.
gatewayNamespaces: []

server:
  replicas: 1
  storeSecret: ""  # a Secret whose key `url` names a PostgreSQL ledger; several replicas need it
  storage: 20Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  env: []
  nodeSelector: {}
  tolerations: []

router:
  # Services whose endpoints are inference servers. With none, there is no router.
  backends: []
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  env: []
  nodeSelector: {}
  tolerations: []

guard:
  enabled: true
  args: []           # with none, it watches and takes no action
  privileged: false  # clock caps need it
  runtimeClassName: nvidia
  nri: false         # for the GPU Operator's NRI mode: GPUs come by annotation, with no runtime class
  podAnnotations: {}
  # Lets GPU Operator 26.7 or later evict the guard, which holds the driver open, to upgrade it.
  # Older ones never set the label that this selects on, so `auto` looks for it on the nodes.
  # `helm template` and Argo CD cannot look, so set true there. With an older Operator, set
  # `enabled: false` for as long as the driver upgrade takes.
  evictForDriverUpgrade: auto
  priorityClassName: ""
  stateDir: /var/lib/thermoledger  # on the node, so that the black box survives a power-off
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
  env: []
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - operator: Exists

serviceMonitor:
  enabled: false  # needs the Prometheus Operator
  interval: 30s
  labels: {}
