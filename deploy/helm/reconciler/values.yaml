# Build it from deploy/Dockerfile.
image: reconciler:dev
# One leads, and the others stand by.
replicas: 2
# Further flags of `reconciler run`, such as --aws-region=us-east-1.
args: []
# Such as eks.amazonaws.com/role-arn. A change replaces the Pods.
serviceAccountAnnotations: {}
# Secrets in the release's namespace, each key of which becomes a variable.
envFromSecrets: []
