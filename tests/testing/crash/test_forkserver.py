"""A fork must be as good as a start from scratch."""

import json
import signal
import sys
from contextlib import closing

import pytest

from reconciler.testing import Process, ScenarioError
from reconciler.testing.crash.forkserver import ForkServers
from tests.testing.crash.running import diverged
from tests.testing.waiting import alive, until

LIBRARY = "import os\nprint('imported')\nmemory = []\nos.environ['SET_ON_IMPORT'] = 'yes'\n"
PROGRAM = """
import gc, json, os, random, sys, library
library.memory.append(1)
facts = {"memory": library.memory, "hash": hash("a"), "random": random.random(), "argv": sys.argv[1:]}
print(json.dumps(facts | {"env": dict(os.environ), "path": sys.path, "collects": gc.isenabled()}))
sys.exit(7)
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def env(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/library.py").write_text(LIBRARY)
    (tmp_path / "program.py").write_text(PROGRAM)
    return {"PYTHONPATH": str(tmp_path / "site"), "LC_ALL": "C.UTF-8"}


@pytest.fixture
def fork(tmp_path, log, env):
    with closing(ForkServers(["library", "random"])) as servers:

        def start(*arguments, program=sys.executable, **more):
            return servers.start([program, *arguments], log=log, env=env | more, cwd=tmp_path)

        yield start


def finish(process):
    until(lambda: process.returncode is not None)
    process.kill()
    return process.returncode


def reports(log):
    return [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"], ["-u", "-c", PROGRAM]], ids=["script", "-m", "-c"])
def test_a_fork_sees_what_a_plain_start_does_and_nothing_of_earlier_forks(fork, how, log, env, tmp_path):
    assert [finish(fork(*how, "a b", RUN=str(run))) for run in range(4)] == [7] * 4
    assert log.read_text().count("imported") == 3
    assert finish(Process([sys.executable, *how, "a b"], log=log, env=env | {"RUN": "3"}, cwd=tmp_path)) == 7
    *_, forked, plain = reports(log)
    assert forked | {"hash": 0, "random": 0} == plain | {"hash": 0, "random": 0}
    assert len({each["random"] for each in reports(log)}) == 5


def test_a_restart_has_another_hash_seed_and_the_first_seeds_are_soon_replaced(fork, log):
    for _ in range(22):
        finish(fork("program.py"))
    hashes = [each["hash"] for each in reports(log)]
    assert all(hashes[index] != hashes[index + 1] for index in range(21))
    assert [len(set(hashes[:starts])) for starts in (3, 6, 22)] == [3, 4, 7]


def test_other_arguments_get_another_server(fork, log):
    for argument in "abcde":
        finish(fork("program.py", argument))
    assert [each["argv"] for each in reports(log)] == [[each] for each in "abcde"]


def test_the_interpreters_own_sitecustomize_still_runs(fork, log, tmp_path):
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 5")
    assert finish(fork("-c", "import sitecustomize; exit(sitecustomize.MARK)")) == 5


@pytest.mark.parametrize("then", ["", "os.setsid()"], ids=["in its group", "having left it"])
def test_a_kill_ends_the_fork_and_its_children(fork, log, then):
    program = f"import os, subprocess, time\nchild = subprocess.Popen(['sleep', '600'])\n{then}\n"
    process = fork("-u", "-c", program + "print(child.pid); time.sleep(600)")
    child = int(until(lambda: log.read_text().removeprefix("imported").strip()))
    process.kill()
    assert process.returncode == -signal.SIGKILL
    until(lambda: not alive(process.pid, child))


def test_a_start_that_is_killed_while_its_server_imports_never_runs(fork, log, tmp_path):
    (tmp_path / "site/library.py").write_text("import os, time\ntime.sleep(float(os.environ['TAKES']))\nmemory = []")
    process = fork("program.py", TAKES="600")
    server = process.pid
    process.kill()
    assert not alive(server)
    assert [finish(fork("program.py", TAKES="0")) for _ in range(3)] == [7] * 3
    assert len(reports(log)) == 3


def test_nothing_outlives_a_killed_explorer(log, tmp_path):
    script = f"""
import pathlib, signal, sys
from reconciler.testing.crash.forkserver import ForkServers
argv = [sys.executable, "-uc", "import os, time; print(os.getpid(), os.getppid()); time.sleep(600)"]
fork = ForkServers(["json"]).start(argv, log=pathlib.Path({str(log)!r}), env={{}}, cwd=pathlib.Path())
signal.pause()
"""
    with Process([sys.executable, "-c", script], log=tmp_path / "explorer.log") as explorer:
        until(lambda: log.exists() and log.read_text().endswith("\n"))
        family = [int(each) for each in log.read_text().split()]
        assert len(alive(*family)) == 2
        explorer.send_signal(signal.SIGKILL)
        until(lambda: not alive(*family))


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("import absent", "cannot import library: ModuleNotFoundError: No module named 'absent'; it must be inst"),
        ("raise SystemExit('no config')", "cannot import library: SystemExit: no config"),
        ("import threading; threading.Timer(600, print).start()", "importing library starts a thread"),
    ],
)
def test_a_module_that_cannot_be_preloaded_is_named_and_the_program_is_not_run(fork, log, tmp_path, library, message):
    (tmp_path / "site/library.py").write_text(library)
    process = fork("-uc", "print('ran')")
    with pytest.raises(ScenarioError, match=message):
        until(lambda: process.returncode is not None)
    process.kill()
    assert "ran" not in log.read_text()


@pytest.mark.parametrize(
    "wrapper",
    [["/bin/sh", "-c", '"$0" "$@"; true'], ["/bin/sh", "-c", 'exec "$0" "$@"'], ["/usr/bin/env", "MODE=strict"]],
    ids=["sh", "exec", "env"],
)
def test_python_behind_a_wrapper_is_refused(fork, wrapper):
    process = fork(*wrapper[1:], sys.executable, "program.py", program=wrapper[0])
    with pytest.raises(ScenarioError, match="with no wrapper"):
        until(lambda: process.returncode is not None)
    process.kill()


def test_a_script_that_names_its_interpreter_is_no_wrapper(fork, tmp_path):
    (script := tmp_path / "script").write_text(f"#!/usr/bin/env {sys.executable}\n{PROGRAM}")
    script.chmod(0o700)
    assert finish(fork("run", program=str(script))) == 7


@pytest.mark.slow
def test_a_flaw_is_caught_as_without_preload(explore):
    trial = "2.create-configmaps-default-cache.1.after"
    command = [sys.executable, "polling.py", "remembers"]
    code, output = explore(f"--only={trial}", f"--only={trial}+next", command=command, preload=["ssl", "yaml"])
    assert (code, diverged(output)) == (1, [f"{trial}+next"]), output
    assert "1 passed, 1 diverged, 0 not reached" in output


@pytest.mark.slow
def test_a_command_that_cannot_be_forked_gets_no_verdict(explore):
    code, output = explore("--sample=1", command=["python", "-E", "polling.py", "correct"], preload=["ssl"])
    assert (code, "preload: the command must be Python" in output) == (2, True), output


@pytest.mark.slow
def test_a_module_that_connects_as_it_is_imported_is_not_blamed_on_the_controller(explore, tmp_path):
    (tmp_path / "main.py").write_text(
        "import polling, time\n"
        "while True:\n"
        "    if site := polling.api('GET', polling.SITE): polling.correct(site, {})\n"
        "    time.sleep(0.1)\n"
    )
    code, output = explore(command=["python", "main.py"], preload=["polling"], env={"PYTHONPATH": str(tmp_path)})
    assert (code, diverged(output)) == (2, []), output
    assert "a forked run differs after start-up, and one from scratch does not" in output
    assert "Connection refused" in output
