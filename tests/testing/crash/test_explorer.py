"""The explorer as a user runs it, on controllers with known flaws."""

import re
import shlex
import signal
from xml.etree import ElementTree

import pytest

from tests.testing.crash.running import APPLY, as_a_process, diverged, in_this_process, start
from tests.testing.waiting import alive, children, until

STAND_IN = {"env": "API_URL", "command": ["serve", "{port}"]}


@pytest.mark.cluster
@pytest.mark.slow
def test_a_correct_controller_passes_every_trial_despite_generated_names_and_random_values(scenario):
    code, output = as_a_process(scenario("correct"))
    assert code == 0, output
    assert "11 passed, 0 diverged, 0 not reached, of 11 trials" in output
    assert "ConfigMap default/cache-*: data.password" in output


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_what_has_run_and_leaves_nothing_running(scenario, number, tmp_path):
    missing, junit = tmp_path / "missing.yaml", tmp_path / "junit.xml"
    with start(scenario("correct"), missing, "--junit", junit) as process:
        until(lambda: "[1/11]" in process.output(), seconds=180)
        family = children(process.pid)
        process.send_signal(number)
        assert process.wait(60) == 130, process.output()
        output = process.output()
        assert "Traceback" not in output
        assert not alive(*family)
    ended = len(re.findall(r"^\[\d+/11\]", output, re.MULTILINE))
    assert f"This report is partial: the run ended after {ended} of 11 trials." in output
    assert f"{ended} passed, 0 diverged, 0 not reached, of 11 trials" in output
    assert f"{missing}: interrupted before its first trial" in output
    suites = ElementTree.parse(junit).findall("testsuite")
    assert [(each.get("tests"), each.get("errors")) for each in suites] == [(str(ended), None), ("1", "1")]


def test_an_in_memory_applied_flag_is_caught_explained_and_replayed(explore, tmp_path):
    trial = "2.create-configmaps-default-cache.1.after"
    only = (f"--only={trial}", f"--only={trial}+next")
    code, output = explore(*only, "--junit", tmp_path / "junit.xml", flaw="remembers")
    assert (code, diverged(output)) == (1, [f"{trial}+next"]), output
    assert "1 passed, 1 diverged, 0 not reached, of 11 trials" in output
    assert (
        'Killed during step 2 (patch site/blog), at "create configmaps default/cache-*", after it commits, before the '
        "reply. While it was down, step 3 (patch site/blog) was taken."
    ) in output
    assert "leaked: ConfigMap default/cache-*" in output
    assert "creating the cache" in output
    as_it_happened = output.partition(f"{trial}+next: diverged")[2]
    assert "leaked: ConfigMap default/cache-*" in as_it_happened
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/failure"))) == ("2", 1)

    _, _, *arguments = shlex.split(re.search(r"reconciler crashtest .*", output)[0])
    code, replayed = in_this_process(*arguments)
    assert (code, diverged(replayed)) == (1, diverged(output))


@pytest.mark.slow
def test_a_host_allocated_with_no_token_is_caught(explore):
    code, output = explore("--only=1.ec2-AllocateHosts.1.after", flaw="tokenless", steps=[APPLY])
    assert code == 1, output
    assert "1.ec2-AllocateHosts.1.after" in diverged(output)
    assert re.search(r"duplicated: 2 of kind host were created, and 1 undisturbed: h-\w+, h-\w+", output)
    assert "leaked: a host (state available" in output


@pytest.mark.slow
def test_ignoring_an_unsuccessful_release_is_caught(explore):
    options = {"flaw": "trusting", "steps": [APPLY, {"delete": "site/blog"}]}
    lingering = {"ec2": {"occupancy_linger": 6, "pending_seconds": 0, "shutting_down_seconds": 0}}
    code, output = explore(
        "--only=2.ec2-TerminateInstances.1.after", **options, services=lingering, env={"TERMINATION_TAKES": 6.2}
    )
    assert code == 1, output
    assert "leaked: a host (state available" in output
    assert "Client.InvalidHost.Occupied" in output
    assert re.search(r"ReleaseHosts HostId.1=h-\w+ -> 200", output)

    code, output = explore(**options, services=lingering, env={"TERMINATION_TAKES": 0})
    assert (code, diverged(output)) == (1, ["undisturbed"]), output
    assert "leaked: a host" in output


@pytest.mark.slow
def test_a_kopf_operator_that_misses_the_flip_back_is_caught(explore):
    command = ["kopf", "run", "--standalone", "--all-namespaces", "kopf_operator.py"]
    code, output = explore(
        "--only=2.create-configmaps-default-cache.1.after+next", command=command, settle={"quiet": 1}
    )
    assert code == 1, output
    assert "leaked: ConfigMap default/cache" in output


@pytest.mark.slow
def test_a_crash_point_that_is_never_reached_is_no_pass(explore, tmp_path):
    (tmp_path / "fickle.py").write_text(
        "import pathlib, time, polling\n"
        "runs = pathlib.Path('runs')\n"
        "runs.write_text(runs.read_text() + '.' if runs.exists() else '.')\n"
        "while not polling.api('GET', polling.SITE): time.sleep(0.1)\n"
        "if len(runs.read_text()) <= 2: polling.api('PATCH', polling.SITE, {'spec': {'cache': False}})\n"
        "time.sleep(600)\n"
    )
    code, output = explore("--sample=1", command=["python", "fickle.py"], steps=[APPLY])
    assert code == 2, output
    assert "0 passed, 0 diverged, 1 not reached" in output


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"command": ["python", "-c", "exit('no config')"]},
            "exited with 1 during start-up. The controller's log ends:\nno config",
        ),
        (
            {"flaw": "correct", "waitFor": {"object": "site/blog"}, "settle": {"timeout": 4}},
            "step 1 (apply site.yaml) did not settle in 4s: Site default/blog is not Ready",
        ),
        (
            {"flaw": "correct", "steps": [{"delete": "site/typo"}]},
            "step 1 (delete site/typo): there is no Site default/typo",
        ),
        (
            {"flaw": "correct", "services": {"ec2": {"accounts": [{"region": {"outputOf": ["echo", "Ireland"]}}]}}},
            "services.ec2: 'Ireland' is not a region",
        ),
        pytest.param(
            {"flaw": "correct", "services": {"ec2": {"policy": {"outputOf": ["cat", "typo.json"]}}}},
            "outputOf: cat typo.json exited with 1:",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["cannot start", "cannot settle", "bad step", "bad setting", "no output"],
)
def test_there_is_no_verdict_when_the_undisturbed_run_fails(explore, fields, message):
    code, output = explore(**fields)
    assert (code, message in output, "Traceback" in output) == (2, True, False), output


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steps": []}, "steps: List should have at least 1 item"),
        ({"steps": [{"aply": "site.yaml"}]}, "steps[0].aply: Extra inputs are not permitted"),
        ({"steps": [{"apply": "typo.yaml"}]}, "typo.yaml: No such file or directory"),
        ({"steps": [{"delete": "blog"}]}, "steps[0].delete: 'blog' is not KIND/NAME"),
        ({"command": "python polling.py"}, "command: Input should be a valid list"),
        ({"preload": ["kubernetes-asyncio"]}, "preload[0]: 'kubernetes-asyncio' is not a module's name"),
        ({"settle": {"quiet": "soon"}}, "settle.quiet: 'soon' is not a duration"),
        ({"services": {"s3": {}}}, "services.s3: there is no such service; choose from ec2, http"),
        ({"services": {"ec2": 5}}, "services.ec2: Input should be a valid dictionary"),
        ({"services": {"ec2": {"policy": {"outputOf": "cat a"}}}}, "outputOf: Input should be a valid list"),
        ({"services": {"http": STAND_IN}}, "services.http: Input should be a valid list"),
        ({"services": {"http": [STAND_IN | {"command": ["serve"]}]}}, 'http[0].command: no argument has "{port}"'),
        ({"services": {"http": [STAND_IN | {"env": "A=B"}]}}, "http[0].env: 'A=B' is not the name of a variable"),
        ({"services": {"http": [STAND_IN | {"state": "all"}]}}, "http[0].state: 'all' is not a path"),
        ({"services": {"http": [STAND_IN, STAND_IN]}}, "services.http[1].env: API_URL is also set"),
        ({"services": {"http": [STAND_IN]}, "env": {"API_URL": "x"}}, "services.http[0].env: API_URL is also set"),
    ],
)
def test_a_bad_scenario_is_one_line_that_names_the_field(scenario, fields, message):
    code, output = in_this_process(scenario("correct", **fields))
    assert (code, len(output.strip().splitlines()), message in output) == (2, 1, True), output


@pytest.mark.slow
def test_a_correct_controller_passes_five_times_in_a_row(scenario):
    for _ in range(5):
        code, output = as_a_process(scenario("correct"))
        assert code == 0, output
    assert output.count("11 passed, 0 diverged, 0 not reached") == 1


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("forgetful", [True, False])
def test_writes_to_a_deployments_pods_get_trials_and_a_finalizer_left_on_one_is_stuck(explore, forgetful):
    steps = [{"apply": "deployment.yaml"}, {"delete": "deployment/web"}]
    env = {"FORGETFUL": "yes"} if forgetful else {}
    code, output = explore("--sample=2", flaw="guarding", setup=["crd.yaml", "site.yaml"], steps=steps, env=env)
    assert (code, "0 not reached" in output) == (int(forgetful), True), output
    assert re.search(r"\.patch-pods-default-web-\w+\.1\.", output), output
    stuck = r"stuck: Pod default/web-\w+-\* is being deleted, and is held by the finalizer example.com/guard"
    assert bool(re.search(stuck, output)) == forgetful, output
