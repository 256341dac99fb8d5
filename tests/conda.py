"""Programs from conda-forge that only the tests need."""

import asyncio

import rattler


def install(package, folder):
    """Returns the folder of its programs."""

    async def fetch():
        gateway, virtual = rattler.Gateway(cache_dir=folder / "index"), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, folder / "prefix", cache_dir=folder / "packages", show_progress=False)

    asyncio.run(fetch())
    return folder / "prefix" / "bin"
