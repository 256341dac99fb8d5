# reconciler crashtest examples/website/crashtest.yaml
command: [python, websites.py, run, --no-leader-elect, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup:
  - run: [python, websites.py, install, --install-scope, crds]
waitFor: {object: website/blog}
steps:
  - apply: blog.yaml
  - patch: {object: website/blog, merge: {spec: {cache: false}}}
  - delete: website/blog
