"""Measurements and long runs. `make bench` and `make soak` run them, and none is part of the package."""
