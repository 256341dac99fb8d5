"""The demo's second part: the operator is killed before it learns a new host's id, and still releases the host."""

from rich.table import Table

from controllers.demo.session import DemoSession
from reconciler.testing import HoldReply


def run(session: DemoSession) -> None:
    ec2, portal = session.ec2, session.portal
    session.say("A NodePool with nested virtualization, on Dedicated Hosts of its own, in a simulated EC2")
    with portal.wrap_async_context_manager(ec2.behind_proxy()) as (proxy, environment):
        session.start_operator(environment)
        session.apply("virt.yaml")
        session.expect(lambda: session.is_ready("NodePool", "virt"), "NodePool virt is Ready")
        counts = (len(ec2.live_instances()), len(ec2.live_hosts()))
        session.check(counts == (2, 1), "EC2 has 2 instances, packed on 1 host")
        options = [each["parameters"].get("CpuOptions") for each in ec2.live_instances()]
        session.check(options == [{"NestedVirtualization": "enabled"}] * 2, "both have nested virtualization")

        session.say("Scale to 3, and kill -9 after AllocateHosts commits but before its reply arrives")
        reply = HoldReply()
        portal.call(proxy.inject, lambda request: request.verb == "AllocateHosts", reply)
        session.patch("NodePool", "virt", {"spec": {"replicas": 3}})
        session.expect(lambda: len(ec2.live_hosts()) == 2, "EC2 has allocated a second host")
        session.kill_operator()
        portal.call(reply.release)
    unknown = ec2.live_hosts()[1]["id"]
    session.check(unknown not in str(session.get("NodePool", "virt")), f"the cluster has no record of {unknown}")
    session.delete("NodePool", "virt")
    session.console.print("  the NodePool is deleted while the operator is down")

    session.say("A new process, which remembers nothing")
    session.start_operator()
    session.expect(lambda: not session.get("NodePool", "virt"), "the NodePool is gone")
    table = Table("Ever created in EC2", "Type", "State now", box=None, padding=(0, 2))
    for each in (*ec2.hosts(), *ec2.instances()):
        table.add_row(each["id"], each["type"], each["state"])
    session.console.print(table)
    session.check((len(ec2.hosts()), len(ec2.instances())) == (2, 2), "nothing was created twice")
    session.check(not ec2.live_hosts() and not ec2.live_instances(), "no host or instance remains")
