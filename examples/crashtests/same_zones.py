"""Each pool's instances were only ever in its own account, and each zone had one instance and its replacement."""

import json
import os
from collections import Counter
from http.client import HTTPConnection

RED, BLUE = "111122223333", "444455556666"
MOST = Counter({(RED, "eu-west-1a"): 2, (RED, "eu-west-1b"): 2, (RED, "eu-west-1c"): 2, (BLUE, "us-east-1a"): 1})

# This runs after each step of each trial, and importing the simulator's `Account` would take most of its time.
simulator = HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
simulator.request("POST", f"/control/{os.environ['AWS_ACCESS_KEY_ID']}/record", "{}")
record = json.load(simulator.getresponse())["result"]
launched = Counter((each["account"], each["zone"]) for each in record if each["kind"] == "instance")
assert launched <= MOST, f"instances by account and zone: {dict(launched)}"
