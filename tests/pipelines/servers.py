"""Starting servers on loopback, and finding what `.ci/services` installs."""

import ipaddress
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import psutil
import pytest

from tests.folders import ROOT as ROOT

SERVICES = [pytest.mark.services, pytest.mark.slow]
ISOLATED = pytest.mark.skipif(
    {name for name, interface in psutil.net_if_stats().items() if interface.isup} != {"lo"},
    reason="its servers would listen beyond loopback: run it under .ci/isolated",
)
DEPLOYED = [*SERVICES, pytest.mark.deploy, ISOLATED]
CACHE = Path(
    os.environ.get("GENBAGS_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "genbags")
)
# Tests run in several processes at once, and each starts at a place of its own.
_UNUSED_PORTS = iter(range(10_000 + os.getpid() % 40 * 500, 32_768))


def installed(pattern):
    if found := next(CACHE.glob(pattern), None):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{CACHE / pattern} is missing: see .ci/services")
    return None


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_ports(count):
    """Ports below 32768, since the kernel may give a higher one away before the server binds it."""
    return list(islice(filter(_is_free, _UNUSED_PORTS), count))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.05)
    return result


def listening(pid):
    return [one.laddr for one in psutil.Process(pid).net_connections() if one.status == psutil.CONN_LISTEN]


def assert_on_loopback(pid):
    addresses = [ipaddress.ip_address(address.ip) for address in listening(pid)]
    assert addresses
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)


@contextmanager
def server(command, port, log, **options):
    """Runs `command` until the block ends, and then ends it with its children. `port` may be None."""
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        wait_for(
            lambda: (
                process.poll() is not None or any(port in (None, one.port) for one in listening(process.pid))
            )
        )
        assert process.poll() is None, log.read_text()
        assert_on_loopback(process.pid)
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.wait()
