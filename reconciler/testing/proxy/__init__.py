"""The fault proxy: its server, the faults that it injects, and its record of requests."""
