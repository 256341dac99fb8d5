"""The control plane's programs: found in a given folder, or fetched once into the user's cache.

Processes that fetch at the same time take turns under a file lock. The cached folder appears by one rename, so
it is either whole or absent, and a cache hit takes neither the lock nor the network.
"""

import fcntl
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from reconciler.testing.errors import LocalClusterError, require_local_extra

_KUBERNETES = "1.34.3"
_ETCD = "3.4.16"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def find_binaries(folder: Path | None = None, version: str | None = None) -> Path:
    """Return a folder with etcd, kube-apiserver, kube-controller-manager and kubectl in it.

    That is `folder`, else the one that RECONCILER_BINARIES names, else the cache, which is filled on first use.
    A `version` of Kubernetes, such as 1.31 or 1.31.2, always comes from the cache.
    """
    if version is not None and folder:
        raise LocalClusterError("give a Kubernetes version or a folder of binaries, not both")
    if version is not None and not re.fullmatch(r"v?1\.[0-9]+(\.[0-9]+)?", version):
        raise LocalClusterError(f"{version!r} is not a Kubernetes version, such as 1.31 or 1.31.2")
    given = None if version else folder or os.environ.get("RECONCILER_BINARIES")
    if given:
        found = Path(given).expanduser().absolute()
        if missing := _missing(found):
            raise LocalClusterError(
                f"{found} has no executable {', '.join(missing)}; add what is missing, "
                "or give no folder of binaries (and unset RECONCILER_BINARIES) to have them fetched"
            )
        return found

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "reconciler"
    version = (version or _KUBERNETES).removeprefix("v")
    found = cache / f"kubernetes-{version}-etcd-{_ETCD}-{sys.platform}-{platform.machine()}"
    if _missing(found):
        try:
            _fill(found, version)
        except OSError as error:
            raise LocalClusterError(f"cannot fill the cache {cache}: {error}; set XDG_CACHE_HOME to move it") from error
    return found


def _missing(folder: Path) -> list[str]:
    return [name for name in _PROGRAMS if not ((folder / name).is_file() and os.access(folder / name, os.X_OK))]


def _fill(target: Path, version: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(target):
            return
        staging = target.parent / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            fetched = _fetch(staging, version)
            whole = staging / "whole"
            whole.mkdir()
            for name in _PROGRAMS:
                (fetched / name).resolve().rename(whole / name)
            shutil.rmtree(target, ignore_errors=True)
            whole.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _fetch(staging: Path, version: str) -> Path:
    """Install the packages under `staging`, and return the folder that has their programs."""
    require_local_extra("rattler")
    import rattler
    from anyio.from_thread import start_blocking_portal

    on_terminal = sys.stderr.isatty()
    packages = {"kubernetes-server": version, "kubernetes-client": version, "etcd": _ETCD}

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{name}={wanted}" for name, wanted in packages.items()],
            gateway=rattler.Gateway(cache_dir=staging / "index", show_progress=on_terminal),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        # These Go programs need nothing from their packages' dependencies, one of which is a 40 MB kubelet.
        wanted = [record for record in records if record.name.normalized in packages]
        await rattler.install(wanted, staging / "prefix", cache_dir=staging / "packages", show_progress=on_terminal)

    print(f"Fetching Kubernetes {version} and etcd {_ETCD} from conda-forge (once, about 110 MB)", file=sys.stderr)
    try:
        # A loop of its own, since the caller's thread may be running one already.
        with start_blocking_portal() as portal:
            portal.call(install)
    except Exception as error:  # rattler's exceptions share no narrower base.
        raise LocalClusterError(
            f"cannot fetch the control plane from conda-forge: {error}\n"
            f"Try again, or set RECONCILER_BINARIES to a folder with {', '.join(_PROGRAMS)}."
        ) from error
    return staging / "prefix" / "bin"
