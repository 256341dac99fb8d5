"""`create blueprint`: from plain manifests to Blueprints."""
