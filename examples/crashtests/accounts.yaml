# Two AWS accounts have a pool each, under the printed IAM policies. One pool rolls in three zones, and then all goes.
command: [reconciler, run, --no-leader-elect, --controllers=nodepool, --settle-window=20s, --cluster-id=test]
preload: [adapters.aws.ec2.preload, controllers.preload, reconciler.cli.preload]
# The simulator has no TLS, and each of the SDK's clients would still parse every public authority.
env: {AWS_CA_BUNDLE: "{scratch}/credentials/authority.pem"}
setup:
  - run: [reconciler, install, --install-scope, crds]
services:
  ec2:
    policy:
      outputOf:
        [reconciler, iam-policy, --cluster-id=test, --no-own-machines, "--assume-role=arn:aws:iam::*:role/nodes"]
    accounts:
      - id: "111122223333"
        region: eu-west-1
        pending_seconds: 0
        shutting_down_seconds: 0
        roles:
          nodes:
            external_id: only-for-this-cluster
            policy: {outputOf: [reconciler, iam-policy, --cluster-id=test, --dynamic-hosts]}
      - id: "444455556666"
        pending_seconds: 0
        shutting_down_seconds: 0
        roles:
          nodes:
            policy: {outputOf: [reconciler, iam-policy, --cluster-id=test]}
settle: {patience: 30s}
# An account's machines are counted on a timer, so the counts tell when the operator started.
ignore: ["AWSAccount:status.instances", "AWSAccount:status.hosts"]
check: [[python, -S, same_zones.py]]
waitFor: {object: nodepool/virt}
steps:
  - apply: objects/accounts.yaml
    waitFor: {object: awsaccount/red}
  - apply: objects/account-pools.yaml
  - patch: {object: nodepool/virt, merge: {spec: {platform: {aws: {cpuOptions: {nestedVirtualization: enabled}}}}}}
  - delete: nodepool/virt
  - delete: nodepool/plain
  - delete: awsaccount/red
  - delete: awsaccount/blue
