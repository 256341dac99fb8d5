"""For a crash scenario's `preload`: importing this loads the SDK and its models. It makes no session and no call."""

import aioboto3  # noqa: F401

from adapters.aws.ec2.client import load_models

load_models()
