"""A page of the manual as a shell script, and the output that the page promises.

A fenced block after "Save this as `NAME`:" is written to that file, at that point of the page. Each `sh` block is run.
Each `text` block must appear in the output. Other blocks are left alone.
"""

import os
import re
import shlex
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from reconciler.testing import Process

_BLOCK = re.compile(
    r"(?:[Ss]ave\s+this\s+as\s+`(?P<name>[^`\s]+)`:\n\n)?"
    r"^(?P<fence> *`{3,})(?P<language>\w*)\n(?P<body>.*?)^(?P=fence)$",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Walkthrough:
    script: str
    shown: list[str]
    has_commands: bool

    @classmethod
    def of(cls, markdown: str) -> "Walkthrough":
        parts, shown, has_commands = [], [], False
        for block in _BLOCK.finditer(markdown):
            body = textwrap.dedent(block["body"]) if block["fence"].startswith(" ") else block["body"]
            if name := block["name"]:
                folder = shlex.quote(str(PurePosixPath(name).parent))
                parts.append(f"mkdir -p {folder}\ncat > {shlex.quote(name)} <<'END_OF_FILE'\n{body}END_OF_FILE\n")
            elif block["language"] == "sh":
                parts.append(body)
                has_commands = True
            elif block["language"] == "text":
                shown.append(body.strip())
        return cls("".join(parts), shown, has_commands)

    def follow(self, folder: Path, log: Path, env_file: Path = Path(os.devnull)) -> None:
        """Run the script in `folder`. Whatever it has started in the background ends with it."""
        script = log.with_suffix(".sh")
        report = 'echo "failed with code $?: $BASH_COMMAND"'
        script.write_text(f"trap '{report}' ERR\nsource {shlex.quote(str(env_file))}\n{self.script}")
        with Process(["bash", "-e", script], log=log, env=_environment(), cwd=folder) as shell:
            assert shell.wait(600) == 0, shell.output()
        output = re.sub(r" +$", "", shell.output(), flags=re.MULTILINE)
        for each in self.shown:
            assert each in output, f"The page shows:\n{each}\n\nThe commands printed:\n{output}"

    def follow_on_a_new_cluster(self, folder: Path, scratch: Path) -> None:
        env_file = scratch / "cluster/env"
        up = ["reconciler", "local", "up", "--dir", env_file.parent]
        with Process(up, log=scratch / "cluster.log", env=_environment()) as cluster:
            deadline = time.monotonic() + 600
            while not env_file.exists():
                assert cluster.returncode is None, cluster.output()
                assert time.monotonic() < deadline, cluster.output()
                time.sleep(0.1)
            self.follow(folder, scratch / "output.log", env_file)


def _environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUTF8": "1"}
