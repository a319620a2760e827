"""Beam's Python worker pool, or its portable job service, on loopback alone.

    python services.py workers PORT
    python services.py jobs PORT

As Beam starts them, both listen on every interface and run any code that they are sent.
"""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import grpc
from apache_beam.runners.portability import local_job_service_main
from apache_beam.runners.portability.fn_api_runner.worker_handlers import ExternalWorkerHandler
from apache_beam.runners.worker import worker_pool_main


def keep_to_loopback() -> None:
    """Beam has no option for these addresses."""
    any_server = grpc.server

    def loopback_server(*arguments: Any, **options: Any) -> grpc.Server:
        server = any_server(*arguments, **options)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(f"127.0.0.1:{address.rpartition(':')[2]}")
        return server

    grpc.server = loopback_server
    ExternalWorkerHandler.host_from_worker = lambda self: "127.0.0.1"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", choices=["workers", "jobs"])
    parser.add_argument("port")
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the pool ends its workers
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # it runs `python`
    keep_to_loopback()
    if given.service == "workers":
        worker_pool_main.main(["--service_port", given.port])
    else:
        local_job_service_main.run(["--port", given.port])
