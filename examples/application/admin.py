"""For the crash test: `admin.py serve` runs the operator beside an admin API, and `admin.py check` reads its record."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

RECORD = Path(os.environ["RECORD"])


class Admin(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with RECORD.open("a") as record:
            print(json.dumps([self.path, self.headers["Idempotency-Key"], body]), file=record)
        self.send_response(204)
        self.end_headers()


def check() -> None:
    """Each migration and the backup had one key and the one password, and a shop that is gone was backed up."""
    calls = [json.loads(line) for line in RECORD.read_text().splitlines()]
    keys = Counter((path, body["image"]) for path, _, body in {each[1]: each for each in calls}.values())
    assert set(keys.values()) == {1}, f"something ran under two keys: {keys}"
    assert len({str(body["login"]) for _, _, body in calls}) == 1, "the password changed, or was gone"
    shops = subprocess.run(["kubectl", "get", "shops", "--output=name"], capture_output=True, check=True).stdout
    assert shops or calls[-1][0] == "/backup", "the shop is gone, and a backup was not the last thing done"


if sys.argv[1] == "check":
    check()
else:
    from shops import operator

    server = HTTPServer(("127.0.0.1", 0), Admin)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["ADMIN_URL"] = f"http://127.0.0.1:{server.server_port}"
    sys.argv[1] = "run"
    operator.main()
