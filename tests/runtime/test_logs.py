import json
import subprocess
import sys

PROGRAM = """
import logging, structlog
from reconciler.process.logs import configure_logs
configure_logs("json", "info")
structlog.contextvars.bind_contextvars(owner="a/b")
structlog.get_logger().debug("hidden")
logging.getLogger("library").info("hidden")
try:
    1 / 0
except ZeroDivisionError:
    structlog.get_logger().exception("ours", odd=object)
    logging.getLogger("library").warning("%s", "theirs", exc_info=True)
logging.getLogger("asyncio").error("hidden", exc_info=RuntimeError("the handler is closed"))
"""


def test_our_lines_and_the_warnings_of_libraries_have_the_same_fields():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    ours, theirs = lines = [json.loads(line) for line in output.splitlines()]
    for line in lines:
        assert line.pop("timestamp").endswith("Z")
        assert line.pop("exception").endswith("ZeroDivisionError: division by zero")
    assert ours == {"event": "ours", "level": "error", "owner": "a/b", "odd": "<class 'object'>"}
    assert theirs == {"event": "theirs", "level": "warning", "owner": "a/b", "logger": "library"}
