"""The control plane's programs, and helm: found in a given folder, or fetched once into the user's cache.

Processes that fetch at the same time take turns under a file lock. The cached folder appears by one rename, so
it is either whole or absent, and a cache hit takes neither the lock nor the network.
"""

import fcntl
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reconciler.testing.errors import LocalClusterError, require_local_extra


class _Package(NamedTuple):
    name: str
    platforms: tuple[str, ...]
    """Those that conda-forge builds it for."""
    version: str = ""
    """Empty for the version of Kubernetes."""


_KUBERNETES = "1.34.3"
_PROGRAMS = {
    "etcd": _Package("etcd", ("linux-64", "osx-64"), "3.4.16"),
    "kube-apiserver": _Package("kubernetes-server", ("linux-64", "osx-arm64")),
    "kube-controller-manager": _Package("kubernetes-server", ("linux-64", "osx-arm64")),
    "kubectl": _Package("kubernetes-client", ("linux-64", "osx-arm64")),
}
# It has a folder of its own, since most runs need none, and `render` needs nothing else.
_HELM = {"helm": _Package("kubernetes-helm", ("linux-64", "linux-aarch64", "osx-64", "osx-arm64"), "4.2.0")}
# The builds that each machine can run, best first. Apple Silicon runs Intel programs through Rosetta.
_RUNS = {
    "Linux x86_64": ("linux-64",),
    "Linux aarch64": ("linux-aarch64",),
    "Darwin x86_64": ("osx-64",),
    "Darwin arm64": ("osx-arm64", "osx-64"),
}


def find_binaries(folder: Path | None = None, version: str | None = None) -> Path:
    """Return a folder with etcd, kube-apiserver, kube-controller-manager and kubectl in it.

    That is `folder`, else the one that RECONCILER_BINARIES names, else the cache, which is filled on first use.
    A `version` of Kubernetes, such as 1.31 or 1.31.2, always comes from the cache.
    """
    if version is not None and folder:
        raise LocalClusterError("give a Kubernetes version or a folder of binaries, not both")
    if version is not None and not re.fullmatch(r"v?1\.[0-9]+(\.[0-9]+)?", version):
        raise LocalClusterError(f"{version!r} is not a Kubernetes version, such as 1.31 or 1.31.2")
    if found := _given(folder, version):
        if missing := _missing(found, _PROGRAMS):
            raise LocalClusterError(
                f"{found} has no executable {', '.join(missing)}; add what is missing, "
                "or give no folder of binaries (and unset RECONCILER_BINARIES) to have them fetched"
            )
        return found

    version = (version or _KUBERNETES).removeprefix("v")
    others = "".join(f"-{name}-{package.version}" for name, package in _PROGRAMS.items() if package.version)
    return _filled(_cached(f"kubernetes-{version}{others}"), _PROGRAMS, partial(_fetch, version=version))


def cached_helm() -> Path | None:
    """The pinned helm, if it has been fetched."""
    return None if _missing(folder := _helm_folder(), _HELM) else folder / "helm"


def fetch_helm(channel: str = "conda-forge") -> Path:
    """The pinned helm, which is fetched into the user's cache on first use. `channel` may be a mirror's URL."""
    return _filled(_helm_folder(), _HELM, partial(_fetch_helm, channel=channel)) / "helm"


def offer_helm(folder: Path | None = None, version: str | None = None) -> None:
    """Fetch helm for operators that may need it, unless you have supplied your own folder of binaries."""
    if not _given(folder, version):
        try:
            fetch_helm()
        except LocalClusterError as error:
            print(f"warning: {error}", file=sys.stderr)


def helm_folders() -> list[str]:
    """What to add to a PATH."""
    return [str(found.parent)] if (found := cached_helm()) else []


def _given(folder: Path | None, version: str | None) -> Path | None:
    given = None if version else folder or os.environ.get("RECONCILER_BINARIES")
    return Path(given).expanduser().absolute() if given else None


def _cached(name: str) -> Path:
    # Unlike Path.home, this does not raise for a user with no home, as in a Pod.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()  # noqa: PTH111
    return cache / "reconciler" / f"{name}-{sys.platform}-{platform.machine()}"


def _helm_folder() -> Path:
    return _cached(f"helm-{_HELM['helm'].version}")


def _missing(folder: Path, programs: Mapping[str, _Package]) -> list[str]:
    return [name for name in programs if not (os.access(folder / name, os.X_OK) and (folder / name).is_file())]


def _filled(target: Path, programs: Mapping[str, _Package], fetch: Callable[[Path], Path]) -> Path:
    if _missing(target, programs):
        try:
            _fill(target, programs, fetch)
        except OSError as error:
            remedy = "set XDG_CACHE_HOME to move it"
            raise LocalClusterError(f"cannot fill the cache {target.parent}: {error}; {remedy}") from error
    return target


def _fill(target: Path, programs: Mapping[str, _Package], fetch: Callable[[Path], Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(target, programs):
            return
        staging = target.parent / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            fetched = fetch(staging)
            whole = staging / "whole"
            whole.mkdir()
            for name in programs:
                (fetched / name).resolve().rename(whole / name)
            shutil.rmtree(target, ignore_errors=True)
            whole.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _fetch(staging: Path, version: str) -> Path:
    remedy = (
        "run `kind create cluster --kubeconfig FILE` and give `demo` or `run` the same --kubeconfig, "
        "or set RECONCILER_BINARIES to a folder of your own builds"
    )
    builds = _builds(_PROGRAMS, version, remedy)
    remedy = f"Try again, or set RECONCILER_BINARIES to a folder with {', '.join(_PROGRAMS)}."
    return _install(staging, builds, "the control plane", 110, remedy)


def _fetch_helm(staging: Path, channel: str) -> Path:
    builds = _builds(_HELM, "", "to render charts, put your own on the PATH")
    return _install(
        staging, builds, "helm", 15, "To render charts, try again, or put your own helm on the PATH.", channel
    )


def _builds(programs: Mapping[str, _Package], version: str, remedy: str) -> dict[str, str]:
    """The platform to fetch each package for, by the package's name and version."""
    # An Intel build of Python is told that Apple Silicon is x86_64, but the kernel's version gives it away.
    is_apple_silicon = platform.system() == "Darwin" and "ARM64" in platform.version()
    machine = f"{platform.system()} {'arm64' if is_apple_silicon else platform.machine()}"
    builds, lacking = {}, []
    for name, package in programs.items():
        if usable := [each for each in _RUNS.get(machine, ()) if each in package.platforms]:
            builds[f"{package.name}={package.version or version}"] = usable[0]
        else:
            lacking.append(name)
    if lacking:
        raise LocalClusterError(f"conda-forge has no {', '.join(lacking)} for {machine}; {remedy}")
    return builds


def _install(
    staging: Path, builds: Mapping[str, str], what: str, megabytes: int, remedy: str, channel: str = "conda-forge"
) -> Path:
    """Install the packages under `staging`, and return the folder that has their programs."""
    require_local_extra("rattler")
    import rattler
    from anyio.from_thread import start_blocking_portal

    on_terminal = sys.stderr.isatty()

    async def install() -> None:
        gateway, wanted = rattler.Gateway(cache_dir=staging / "index", show_progress=on_terminal), []
        for spec, build in builds.items():
            # These Go programs need nothing from their packages' dependencies, one of which is a 40 MB kubelet.
            found = await gateway.query([channel], [rattler.Subdir(build)], [spec], recursive=False)
            if not (records := [record for source in found for record in source]):
                raise LookupError(f"it has no {spec} for {build}")
            wanted.append(max(records, key=lambda record: (record.version, record.build_number)))
        await rattler.install(wanted, staging / "prefix", cache_dir=staging / "packages", show_progress=on_terminal)

    print(f"Fetching {', '.join(builds)} from {channel} (once, about {megabytes} MB)", file=sys.stderr)
    try:
        # A loop of its own, since the caller's thread may be running one already.
        with start_blocking_portal() as portal:
            portal.call(install)
    except Exception as error:  # rattler's exceptions share no narrower base.
        raise LocalClusterError(f"cannot fetch {what} from {channel}: {error}\n{remedy}") from error
    return staging / "prefix" / "bin"
