"""What to do with a pool, decided from frozen data and a time. Nothing here does I/O. Start at `planner`."""
