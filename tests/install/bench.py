"""Running the installer for one operator, behind the fault proxy, and seeing what it did."""

import sys
from contextlib import suppress

import anyio

from reconciler import Client, NotFound, to_yaml
from reconciler.install import installer
from reconciler.install.guard import ALLOW_DELETION
from reconciler.install.options import InstallScope
from reconciler.install.resources import resources_for
from reconciler.install.session import Session, describe
from reconciler.testing import Process
from tests.cli.invoking import invoke
from tests.install import sites


async def delete_crd(admin, name):
    with suppress(NotFound):
        await admin.patch(sites.CRD, name, "", {"metadata": {"annotations": {ALLOW_DELETION: "true"}}})
    await admin.delete(sites.CRD, name)


async def remove_policies(admin, operator):
    """So that they judge no other test."""
    for kind in (f"admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy{end}" for end in ("Binding", "")):
        for each in await admin.list(kind, selector=f"app.kubernetes.io/name={operator}"):
            await admin.patch(kind, each["metadata"]["name"], "", {"metadata": {"finalizers": None}})
            await admin.delete(kind, each["metadata"]["name"])


class Bench:
    def __init__(self, name, admin, proxy, directory):
        self.name, self.admin, self.proxy, self.directory = name, admin, proxy, directory
        self.namespace = f"{name}-system"
        self.said = []

    async def install(self, scope="all", *, suffixes=(), wait=False, timeout=40, dry_run=False, **fields):
        async with self._connect() as client:
            session = Session(client, timeout=timeout, dry_run=dry_run, report=self.said.append)
            wanted = sites.installation(self.name, **fields)
            await installer.install(session, wanted, InstallScope(scope), suffixes, wait=wait)

    async def uninstall(self, **fields):
        async with self._connect() as client:
            await installer.uninstall(Session(client), sites.installation(self.name, **fields))

    def argv(self, *arguments):
        """The operator's own command."""
        return [sys.executable, sites.__file__, self.name, *arguments]

    def start(self, *arguments, kubeconfig=None):
        argv = self.argv(*arguments, "--kubeconfig", kubeconfig or self.proxy.kubeconfig)
        return Process(argv, log=self.directory / "command.log")

    async def command(self, *arguments, kubeconfig=None):
        flags = ("--kubeconfig", kubeconfig or self.proxy.kubeconfig)
        ending = await anyio.to_thread.run_sync(invoke, sites.sites(self.name), *arguments, *flags)
        return ending.code, ending.out + ending.err

    def file(self, *manifests):
        path = self.directory / "further.yaml"
        path.write_text(to_yaml(manifests))
        return path

    async def installed(self, **fields):
        """Those objects of a whole installation that exist, by the names that the installer calls them."""
        wanted, session = sites.installation(self.name, **fields), Session(self.admin)
        found = [await session.live(each) for each in (*wanted.crds, *resources_for(wanted))]
        return {describe(each): each for each in found if each}

    def _connect(self):
        return Client.connect(self.proxy.kubeconfig, field_manager=f"{self.name}-installer")
