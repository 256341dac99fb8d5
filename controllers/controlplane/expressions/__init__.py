"""CEL in manifests: checked in the operator, and evaluated in child processes."""
