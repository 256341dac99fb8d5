import pytest

from reconciler.kube.errors import ConfigurationError
from reconciler.process.endpoints import serve


@pytest.mark.parametrize("address", ["8080", "127.0.0.1:", "127.0.0.1:http", "127.0.0.1:70000"])
async def test_an_address_without_a_valid_port_is_refused(address):
    with pytest.raises(ConfigurationError, match="write HOST:PORT"):
        async with serve(address, {}):
            pass
