"""The EC2 actions that the simulator implements. Start at `actions`."""
