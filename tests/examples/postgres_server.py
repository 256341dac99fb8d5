"""A PostgreSQL server from conda-forge, on 127.0.0.1 only, of which nothing is left afterwards."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from reconciler.testing import Process
from tests import conda
from tests.testing.waiting import until

_BECOME = """import os, sys
os.setgroups([]); os.setgid(int(sys.argv[2])); os.setuid(int(sys.argv[1])); os.execv(sys.argv[3], sys.argv[3:])"""


@contextmanager
def postgres_server():
    """Gives the PG* variables of a role that has CREATEROLE and CREATEDB, and is no superuser."""
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    with TemporaryDirectory(prefix="postgres-") as name:
        folder, password, user = Path(name), secrets.token_hex(), []
        programs, data = conda.install("postgresql=18", folder), folder / "data"
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            user = [sys.executable, "-c", _BECOME, str(nobody.pw_uid), str(nobody.pw_gid)]

        def run(program, *arguments, stdin=""):
            command = [*user, programs / program, *arguments]
            subprocess.run(command, input=stdin, text=True, stdout=subprocess.DEVNULL, cwd=folder, check=True)

        run("initdb", "-D", data, "--auth=reject", "--encoding=UTF8", "--no-locale", "--no-sync")
        (data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        role = f"CREATE ROLE op LOGIN CREATEROLE CREATEDB PASSWORD '{password}'"
        run("postgres", "--single", "-D", data, "-c", "log_checkpoints=off", "postgres", stdin=role)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        command = [*user, programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with Process(command, log=folder / "log", env={"LC_ALL": "C"}, cwd=folder) as server:
            until(lambda: "ready to accept connections" in server.output() or server.returncode is not None)
            assert server.returncode is None, server.output()
            try:
                yield {
                    "PGHOST": "127.0.0.1",
                    "PGPORT": port,
                    "PGUSER": "op",
                    "PGPASSWORD": password,
                    "PGDATABASE": "postgres",
                }
            finally:
                # After a SIGTERM alone it would wait for its clients.
                server.send_signal(signal.SIGINT)
