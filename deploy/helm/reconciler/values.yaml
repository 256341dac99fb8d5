# Build it from deploy/Dockerfile.
image: reconciler:dev
# One leads, and the others stand by. With --shards=N in args, they all work.
replicas: 2
# Further flags of `reconciler run`, such as --aws-region=us-east-1.
args: []
# Such as eks.amazonaws.com/role-arn. A change replaces the Pods.
serviceAccountAnnotations: {}
# Variables as in a container's spec, so valueFrom and $(NAME) work.
env: []
# Secrets in the release's namespace, each key of which becomes a variable.
envFromSecrets: []
# The container's requests and limits. With none, it requests 100m of CPU and 256Mi of memory, and has no limit.
resources: {}
# Labels that a node must have, beside kubernetes.io/os: linux.
nodeSelector: {}
# These three are as in a Pod's spec.
tolerations: []
affinity: {}
imagePullSecrets: []
# For the Prometheus Operator, whose CRDs must be installed.
podMonitor:
  enabled: false
  # Those that your Prometheus selects PodMonitors by, such as release: kube-prometheus-stack.
  labels: {}
  # Such as 30s. With none, Prometheus' own applies.
  interval: ""
