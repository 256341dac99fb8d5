apiVersion: v2
name: reconciler
description: The operator for Blueprints, ControlPlanes and EC2 NodePools
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
