"""The read-only reconcile behind `plan`, `render` and `status`."""
