"""What the controllers of one process share: the clock, the store, Events, metrics, and the way into authors' code."""
