"""The read-only pass behind `plan`, `render` and `status`."""
