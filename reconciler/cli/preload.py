"""For a crash scenario's `preload`: importing this loads what every operator's `run` loads before it reads anything."""

import encodings.idna  # noqa: F401

import anyio._backends._asyncio  # noqa: F401
import uvloop  # noqa: F401

import reconciler.cli.app
import reconciler.kube.connection.credentials  # noqa: F401
