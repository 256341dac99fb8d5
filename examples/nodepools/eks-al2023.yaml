# Self-managed Nodes for an EKS cluster. Checked against the documentation of EKS and nodeadm, and never run on AWS.
#
# You need:
# - The cluster's version in amiParameter. That EKS-optimized Amazon Linux 2023 AMI runs nodeadm at boot, which also
#   sets the provider id by which the operator matches a Node to its instance.
# - A node role in the instance profile, with AmazonEKSWorkerNodePolicy and AmazonEC2ContainerRegistryPullOnly, and
#   AmazonEKS_CNI_Policy unless the VPC CNI has a role of its own. Pass it to `reconciler iam-policy --instance-role`.
# - An access entry for that role, which needs the authentication mode API or API_AND_CONFIG_MAP:
#     aws eks create-access-entry --cluster-name acme --type EC2_LINUX --principal-arn ROLE_ARN
# - Subnets in the cluster's VPC that reach its endpoint, ECR and the EC2 API.
#
# The comments below name fields of `aws eks describe-cluster --name acme`.
apiVersion: v1
kind: Secret
metadata:
  name: eks-al2023
stringData:
  value: |
    apiVersion: node.eks.aws/v1alpha1
    kind: NodeConfig
    spec:
      cluster:
        name: acme
        apiServerEndpoint: https://REPLACE.us-east-1.eks.amazonaws.com # endpoint
        certificateAuthority: UkVQTEFDRQ== # certificateAuthority.data
        cidr: 172.20.0.0/16 # kubernetesNetworkConfig.serviceIpv4Cidr
      kubelet:
        flags:
          - --register-with-taints=example.com/dedicated=batch:NoSchedule
---
apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata:
  name: eks-al2023
spec:
  replicas: 2
  userDataSecretRef:
    name: eks-al2023
    key: value
  nodeRegistration:
    timeout: 15m
    # If the operator runs in another cluster:
    # kubeconfigSecretRef: {name: acme-kubeconfig, key: value}
  nodeLabels:
    example.com/pool: batch
  # The operator adds these just after the Node appears. The kubelet's flag above covers that gap.
  taints:
    - {key: example.com/dedicated, value: batch, effect: NoSchedule}
  platform:
    aws:
      instanceType: m5.large
      amiParameter: /aws/service/eks/optimized-ami/1.33/amazon-linux-2023/x86_64/standard/recommended/image_id
      amiRevision: 0 # raise this to roll to the AMI that the parameter gives then
      subnets:
        - id: subnet-0123456789abcdef0
      securityGroups:
        - id: sg-0123456789abcdef0 # the cluster security group: resourcesVpcConfig.clusterSecurityGroupId
      instanceProfile: workers
      metadataOptions:
        # 1 keeps Pods that are off the host's network from the node's role. Use 2 if they need the metadata service.
        hopLimit: 1
      resourceTags:
        - {key: kubernetes.io/cluster/acme, value: owned}
