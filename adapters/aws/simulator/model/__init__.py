"""The state of one simulated account. Start at `region`."""
