"""Removing machines that no NodePool looks after: the orphan sweeper, and `destroy aws`."""
