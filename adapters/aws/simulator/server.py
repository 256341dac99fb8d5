"""The simulator's process: EC2 and the control API on one loopback port.

One event loop serves every account, and no handler yields once it has begun a call, so calls are atomic.
"""

import argparse
import os
import signal
from pathlib import Path

import anyio
from aiohttp import web

from adapters.aws.simulator.api.actions import answer
from adapters.aws.simulator.api.identity import answer_sts, authenticate
from adapters.aws.simulator.api.parameters import answer_ssm
from adapters.aws.simulator.control import Control
from adapters.aws.simulator.model.accounts import Directory
from adapters.aws.simulator.model.catalogue import REGION
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.traffic import SSM_CONTENT, STS_ACTIONS, form_fields


class _Server:
    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._directory = Directory()
        self._nodes_wanted = anyio.Event()

    async def run(self, port: int) -> None:
        application = web.Application(client_max_size=16 * 2**20)
        application.router.add_route("*", "/", self._ec2)
        application.router.add_post("/control/{account}/{command:[a-z][a-z_]*}", self._control)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except (OSError, OverflowError) as error:
            raise SystemExit(f"error: cannot listen on 127.0.0.1:{port}: {error}") from None
        # Ec2Simulator waits for this line.
        print(f"simulating EC2 at http://127.0.0.1:{runner.addresses[0][1]}/", flush=True)
        await self._nodes_wanted.wait()
        # Loading the Kubernetes client takes longer than all the rest, and most accounts never need it.
        from adapters.aws.simulator.kubelets import Kubelets

        assert self._kubeconfig is not None
        await Kubelets(self._directory.regions).run(self._kubeconfig)

    async def _ec2(self, request: web.Request) -> web.Response:
        if request.content_type == SSM_CONTENT:
            return await self._ssm(request)
        fields = form_fields(request.query, await request.read())
        is_ec2 = fields.get("Action") not in STS_ACTIONS
        try:
            caller, region = authenticate(self._directory, request.headers, is_ec2=is_ec2)
            if is_ec2 and region.switches.latency:
                await anyio.sleep(region.switches.latency)
            body = answer(region, caller, fields) if is_ec2 else answer_sts(self._directory, caller, region, fields)
            return web.Response(body=body, content_type="text/xml")
        except Ec2Error as error:
            body = error.body() if is_ec2 else error.sts_body()
            return web.Response(status=error.status, body=body, content_type="text/xml")

    async def _ssm(self, request: web.Request) -> web.Response:
        action, parameters = request.headers.get("X-Amz-Target", "").removeprefix("AmazonSSM."), await request.json()
        try:
            caller, region = authenticate(self._directory, request.headers, is_ec2=False)
            status, body = 200, answer_ssm(region, caller, action, parameters)
        except Ec2Error as error:
            status, body = error.status, error.ssm_body()
        return web.Response(status=status, body=body, content_type=SSM_CONTENT)

    async def _control(self, request: web.Request) -> web.Response:
        command = request.match_info["command"]
        if not hasattr(Control, command):
            return web.json_response({"error": f"there is no command {command}"}, status=404)
        try:
            user = self._directory.user(request.match_info["account"])
            region = user.account.region(request.query.get("region", REGION))
            arguments = await request.json()
            result = getattr(Control(user, region, has_cluster=self._kubeconfig is not None), command)(**arguments)
        except (TypeError, ValueError) as error:
            return web.json_response({"error": str(error)}, status=400)
        if region.switches.register_nodes:
            self._nodes_wanted.set()
        return web.json_response({"result": result})


if __name__ == "__main__":
    # A container's first process ignores a signal that it has no handler for. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    parser = argparse.ArgumentParser(description="Simulate EC2 on 127.0.0.1.")
    parser.add_argument("--kubeconfig", type=Path, help="the cluster in which instances may register Nodes")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    arguments = parser.parse_args()
    anyio.run(_Server(arguments.kubeconfig).run, arguments.port)
