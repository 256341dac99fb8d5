# Workers for a kubeadm cluster. Checked against the documentation of kubeadm and EC2, and never run on AWS.
#
# You need:
# - An AMI with cloud-init, curl, a container runtime, and the kubelet and kubeadm of the cluster's version, set up as
#   kubeadm requires. The configuration's v1beta4 needs kubeadm 1.31 or later.
# - A security group that reaches the API server, and lets in the control plane (TCP 10250) and your Pod network.
# - The endpoint, token and CA hash from `kubeadm token create --print-join-command`. A token lasts 24 hours by default,
#   and every later launch needs a live one, so write a new one into the Secret before then.
#
# Whoever can read an instance's user data can join the cluster while its token lasts.
apiVersion: v1
kind: Secret
metadata:
  name: kubeadm
stringData:
  value: |
    #!/bin/bash
    set -euo pipefail

    imds=http://169.254.169.254/latest
    session=$(curl -fsS --retry 5 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300' "$imds/api/token")
    metadata() { curl -fsS --retry 5 -H "X-aws-ec2-metadata-token: $session" "$imds/meta-data/$1"; }
    zone=$(metadata placement/availability-zone)
    instance=$(metadata instance-id)

    install -m 600 /dev/null /run/kubeadm-join.yaml
    cat > /run/kubeadm-join.yaml <<END
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    discovery:
      bootstrapToken:
        apiServerEndpoint: api.example.com:6443
        token: REPLACE
        caCertHashes:
          - sha256:REPLACE
    nodeRegistration:
      kubeletExtraArgs:
        # The operator matches a Node to its instance by this. Without it, the instance is replaced as unregistered.
        - name: provider-id
          value: aws:///$zone/$instance
      taints:
        - {key: example.com/dedicated, value: batch, effect: NoSchedule}
    END
    kubeadm join --config /run/kubeadm-join.yaml
---
apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: kubeadm
spec:
  replicas: 2
  userDataSecretRef:
    name: kubeadm
    key: value
    replaceOnChange: false # a new token replaces no instance, and nor does any other edit to the script
  nodeRegistration:
    timeout: 15m
    # If the operator runs in another cluster:
    # kubeconfigSecretRef: {name: acme-kubeconfig, key: value}
  nodeLabels:
    example.com/pool: batch
  # The operator adds these just after the Node appears. The JoinConfiguration's taints cover that gap.
  taints:
    - {key: example.com/dedicated, value: batch, effect: NoSchedule}
  platform:
    aws:
      instanceType: m5.large
      ami: ami-0123456789abcdef0
      subnets:
        - id: subnet-0123456789abcdef0
      securityGroups:
        - id: sg-0123456789abcdef0
      instanceProfile: workers # joining needs none; a CSI driver or pulls from ECR may
      metadataOptions:
        hopLimit: 1 # keeps Pods that are off the host's network from the token
