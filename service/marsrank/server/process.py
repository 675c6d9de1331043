"""Runs the application under uvicorn, in one process or several."""

import logging
import os
import signal
import socket
import tempfile
import threading
from dataclasses import dataclass
from multiprocessing import parent_process
from pathlib import Path

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from marsrank.errors import MarsrankError
from marsrank.server.app import App
from marsrank.server.loaded_versions import verify_pointer
from marsrank.server.service import Service
from marsrank.server.settings import Settings
from marsrank.server.shedding import SheddingProtocol

SHUTDOWN_WAIT_S = 20
# Longer than the minute for which load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_S = 75


@dataclass(frozen=True)
class AppFactory:
    """Sent to each worker, which builds an application of its own."""

    settings: Settings
    shared_folder: Path

    def __call__(self) -> App:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("marsrank").setLevel(logging.INFO)
        if parent_process():
            threading.Thread(target=_stop_with_parent, daemon=True).start()
        return App(Service(self.settings, self.shared_folder))


def _stop_with_parent() -> None:
    """An orphaned worker would hold the port for ever."""
    if parent := parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


class Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While this end stays open here, a worker that dies before it answers a ping is only missed at the timeout.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def bind(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise MarsrankError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; see --port") from None
    return listener


def serve(settings: Settings) -> None:
    # Faults are found here, once, and not by each worker in a loop of restarts.
    version = verify_pointer(settings.models)
    # A store that is down must not keep the fallback from serving. One that refuses us is a fault in the set-up.
    print(f"Store: {settings.check_store(may_be_down=True)} (namespace {settings.namespace})", flush=True)
    with bind(settings) as listener, tempfile.TemporaryDirectory(prefix="marsrank-") as shared_folder:
        config = uvicorn.Config(
            AppFactory(settings, Path(shared_folder)),
            factory=True,
            workers=settings.workers,
            loop="uvloop",
            http=SheddingProtocol,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_WAIT_S,
            timeout_worker_healthcheck=60,
        )
        print(f"Serving {version} of {settings.models} on {settings.url} (console at /, API at /docs)", flush=True)
        # uvicorn raises the signal again once it has drained, which would end the process before the clean-up.
        signal.signal(signal.SIGTERM, lambda *_: None)
        if settings.workers > 1:
            workers = Supervisor(config, sockets=[listener])
            workers.run()
            if any(process.exitcode == STARTUP_FAILURE for process in workers.processes):
                raise MarsrankError("a worker did not start; the cause is above")
        else:
            uvicorn.Server(config).run([listener])
