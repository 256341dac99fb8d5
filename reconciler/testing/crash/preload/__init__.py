"""A folder that goes on a controller's PYTHONPATH, so it holds nothing else."""
