"""The `Machines` adapter, which observes, validates and executes for one pool at a time."""
