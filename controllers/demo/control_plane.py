"""The demo's first part: the operator is killed, the spec changes meanwhile, and the restarted operator prunes."""

from rich.table import Table

from controllers.demo.session import DemoSession

_KINDS = (
    *("v1/Service", "apps/v1/StatefulSet", "apps/v1/Deployment", "v1/ConfigMap"),
    *("networking.k8s.io/v1/NetworkPolicy", "batch/v1/CronJob", "v1/PersistentVolumeClaim"),
)
_PRUNED = {"Service/metrics", "NetworkPolicy/allow-scrapes", "CronJob/reports"}
_KEPT = "PersistentVolumeClaim/reports"
_STAYING = {"Service/db", "StatefulSet/db", "ConfigMap/api", "Deployment/acme-api"}


def run(session: DemoSession) -> None:
    session.say("A Blueprint of four components, and a ControlPlane that asks for it")
    session.apply("shop.yaml")
    session.expect(lambda: session.is_ready("ControlPlane", "acme"), "ControlPlane acme is Ready")
    before = _inventory(session)
    session.check(before.keys() == {*_PRUNED, _KEPT, *_STAYING}, f"the cluster has its {len(before)} objects")

    session.say("kill -9, and two changes while the operator is down")
    session.kill_operator()
    session.patch("ControlPlane", "acme", {"spec": {"values": {"metrics": False}}})
    session.console.print("  values.metrics is now false")
    others = [each for each in session.get("Blueprint", "shop")["spec"]["components"] if each["name"] != "reports"]
    session.patch("Blueprint", "shop", {"spec": {"components": others}})
    session.console.print("  the reports component is gone from the Blueprint")
    session.check(_inventory(session) == before, "every object is still there")

    session.say("A new process, which remembers nothing")
    session.start_operator()
    session.expect(lambda: session.is_ready("ControlPlane", "acme"), "ControlPlane acme is Ready again")
    after = _inventory(session)
    table = Table("Object", "Component", "In the cluster now", box=None, padding=(0, 2))
    for name, was in before.items():
        fate = "[red]deleted[/]" if name not in after else "untouched" if after[name] == was else "[yellow]released[/]"
        table.add_row(name, was[0], fate)
    session.console.print(table)
    session.check(before.keys() - after.keys() == _PRUNED, "exactly the objects of metrics and reports were deleted")
    session.check(after[_KEPT] == ("", *before[_KEPT][1:]), "the volume claim was released, and keeps its data")
    session.check(all(after[name] == before[name] for name in _STAYING), "the others have the same UID and generation")


def _inventory(session: DemoSession) -> dict[str, tuple[str, str, int]]:
    """Each object's component label, UID and generation, straight from the API server."""
    found = {
        f"{each['kind']}/{each['metadata']['name']}": (
            each["metadata"].get("labels", {}).get("reconciler.dev/component", ""),
            each["metadata"]["uid"],
            each["metadata"].get("generation", 0),
        )
        for kind in _KINDS
        for each in session.list(kind)
        # Clusters put objects of their own into every namespace.
        if "reconciler.dev/ownership" in each["metadata"].get("annotations", {})
    }
    return dict(sorted(found.items(), key=lambda pair: pair[1][0]))
