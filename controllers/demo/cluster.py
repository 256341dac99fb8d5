"""The cluster that the demo runs on: a local one, or a namespace and an API group of its own in the user's."""

import json
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from controllers.demo import isolated
from reconciler.testing import LocalCluster


@dataclass(frozen=True, kw_only=True)
class DemoCluster:
    kubeconfig: Path
    context: str | None = None
    namespace: str
    group: str
    module: str
    """The module that runs the operator, for `python -m`."""
    environment: Callable[[Mapping[str, str]], dict[str, str]]
    """The operator's environment, given the variables that reach the simulated EC2."""

    @classmethod
    def local(cls, cluster: LocalCluster) -> Self:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        return cls(
            kubeconfig=cluster.kubeconfig,
            namespace="demo",
            group="reconciler.dev",
            module="controllers.main",
            environment=lambda ec2: {**inherited, **cluster.environment(), **ec2},
        )

    @classmethod
    def existing(cls, kubeconfig: Path, context: str | None) -> Self:
        token = secrets.token_hex(4)
        # kubectl gives a bare `nodepools` to the group that sorts first, which must stay reconciler.dev.
        group = f"tour-{token}.reconciler.dev"
        return cls(
            kubeconfig=kubeconfig,
            context=context,
            namespace=f"reconciler-demo-{token}",
            group=group,
            module=isolated.__name__,
            environment=lambda ec2: {
                **os.environ,
                isolated.GROUP_VARIABLE: group,
                isolated.EC2_VARIABLE: json.dumps(ec2),
            },
        )

    @property
    def flags(self) -> Sequence[str]:
        return [f"--kubeconfig={self.kubeconfig}", *([f"--context={self.context}"] if self.context else [])]
