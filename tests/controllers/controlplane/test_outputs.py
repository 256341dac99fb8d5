"""An output is refused for where its value came from, and not for its text."""

import base64

from controllers.controlplane.expressions.expression import HIDDEN
from controllers.controlplane.masking import masked
from tests.controllers.controlplane.planes import order, part, publish, running
from tests.fixtures.widgets import config_map, manifest, secret, service, workload


async def test_a_secret_stays_out_of_outputs_however_it_travels_and_its_text_alone_bars_nothing(planes):
    user, password = "${{ secret('login', 'user') }}", "${{ secret('login', 'password') }}"
    env = [{"name": "USER", "value": user}, {"name": "PASSWORD", "value": password}, {"name": "MODE", "value": "ha"}]
    first = {
        "db": service("postgres"),
        "app": workload("app", container={"env": env}, replicas=0),
        "settings": config_map("settings", host="postgres", password=password, **{password: "1"}),
        "own": secret("own", token="literal"),
    }
    copy = config_map(
        "copy",
        host="${{ live.settings.data.host }}",
        upper="${{ live.settings.data.password.upperAscii() }}",
        token="${{ string(base64.decode(live.own.data.token)) }}",
    )
    walk = {"id": "walk", "forEach": "[live.settings.data.password]", "manifest": config_map("walk", a="${{ item }}")}
    container = "live.app.spec.template.spec.containers[0]"
    allowed = {
        "'postgres://' + live.db.metadata.name": "postgres://postgres",
        "live.settings.data.host": "postgres",
        "live.copy.data.host": "postgres",
        "live.own.metadata.name": "own",
        f"{container}.env[2].value": "ha",
    }
    refused = [
        "live.settings.data.password.substring(1)",
        "base64.encode(bytes(live.settings.data.password))",
        "live.settings.data.map(key, key)",
        "live.copy.data.upper",
        "live.copy.data.token",
        "live.walk[0].data.a",
        "[live.own].map(each, each.data)",
        f"{container}.env[0].value",
        f"{container}.env[1].value.split('')",
    ]
    await planes.apply(secret("login", user="postgres", password="hunter2"))
    await publish(
        planes,
        part("first", *({"id": id, "manifest": each} for id, each in first.items())),
        part("second", {"id": "copy", "manifest": copy}, walk, dependsOn=["first"]),
        outputs={f"o{n}": f"${{{{ {source} }}}}" for n, source in enumerate([*allowed, *refused])},
    )
    await order(planes)
    async with running(planes):
        plane = await planes.reports("ReconciliationError", "this holds a secret")
    assert plane["status"]["outputs"] == {f"o{n}": value for n, value in enumerate(allowed.values())}


def test_a_secret_that_another_controller_copies_into_status_is_masked():
    written = manifest("example.com/v1/Database", "postgres", spec={"user": HIDDEN, "password": HIDDEN})
    status = {"host": "postgres-rw", "url": "u:hunter2@db", "token": "Bearer 0123456789abcdef"}
    live = written | {"spec": {"user": "postgres", "password": "hunter2"}, "status": status}
    assert masked(live, written, {"postgres", "hunter2"}, {"0123456789abcdef"}) == written | {
        "spec": {"user": "***", "password": "***"},
        "status": {"host": "postgres-rw", "url": "***", "token": "***"},
    }


def test_a_secret_is_masked_in_the_copy_that_kubectl_left_on_it():
    data = {"key": base64.b64encode(b"hunter2").decode()}
    copy = {"kubectl.kubernetes.io/last-applied-configuration": str(data)}
    written = manifest("v1/Secret", "a", data=data)
    assert data["key"] not in str(masked(manifest("v1/Secret", "a", copy, data=data), written, (), ()))
