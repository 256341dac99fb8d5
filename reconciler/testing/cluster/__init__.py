"""The local cluster: a real control plane on loopback, its binaries, and the pod simulator."""
