"""From what is wanted and what exists to steps and readiness. Pure."""
