"""A Blueprint's revisions, and moving its ControlPlanes from one to the next."""
