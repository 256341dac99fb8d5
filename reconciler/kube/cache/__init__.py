"""Caches that watches keep current, shared by all owners."""
