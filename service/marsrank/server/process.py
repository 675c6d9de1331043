"""Runs the application under uvicorn, in one process or several."""

import logging
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import parent_process
from pathlib import Path

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from marsrank.errors import MarsrankError
from marsrank.events import DAY_MS, format_time, now_ms
from marsrank.files import locked
from marsrank.journal.writer import make_journal_folder
from marsrank.server.app import App
from marsrank.server.loaded_versions import verify_folder
from marsrank.server.protocol import MAX_CONNECTIONS, RESERVED_FILES, HttpProtocol
from marsrank.server.service import Service
from marsrank.server.settings import Settings
from marsrank.versions.bundle import read_card

SHUTDOWN_WAIT_S = 20
# The longest that a thread which loads a version or writes the journal keeps requests waiting. Python's own is 5 ms.
THREAD_TURN_S = 0.0005
RETRAIN_AFTER_DAYS = 30
FOLDER_PREFIX, FOLDER_LOCK = "marsrank-serve-", "serving.lock"


@dataclass(frozen=True)
class AppFactory:
    """Sent to each worker, which builds an application of its own."""

    settings: Settings
    shared_folder: Path

    def __call__(self) -> App:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("marsrank").setLevel(logging.INFO)
        sys.setswitchinterval(THREAD_TURN_S)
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
    version = verify_folder(settings.models)
    # A store that is down must not keep the fallback from serving. One that refuses us is a fault in the set-up.
    print(f"Store: {settings.check_store(may_be_down=True)} (namespace {settings.namespace})", flush=True)
    if settings.journal:
        make_journal_folder(settings.journal)
    _allow_more_files()
    with bind(settings) as listener, _shared_folder() as shared_folder:
        config = uvicorn.Config(
            AppFactory(settings, shared_folder),
            factory=True,
            workers=settings.workers,
            loop="uvloop",
            http=HttpProtocol,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=4096,
            timeout_graceful_shutdown=SHUTDOWN_WAIT_S,
            timeout_worker_healthcheck=60,
        )
        print(_age_of(version, read_card(settings.models / version).trained_until_ms), flush=True)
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


@contextmanager
def _shared_folder() -> Iterator[Path]:
    """A temporary folder for the workers. Those of killed services go first, since they hold copies of models."""
    for folder in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and (folder / FOLDER_LOCK).exists():
                with locked(folder / FOLDER_LOCK, wait=False):
                    shutil.rmtree(folder)
    with (
        tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, ignore_cleanup_errors=True) as name,
        locked(Path(name, FOLDER_LOCK)),
    ):
        yield Path(name)


def _age_of(version: str, trained_until_ms: int) -> str:
    days = max(0, (now_ms() - trained_until_ms) // DAY_MS)
    age = {0: "less than a day", 1: "1 day"}.get(days, f"{days:,} days")
    advice = " It knows nothing of later items and habits: retrain on a recent log." * (days > RETRAIN_AFTER_DAYS)
    return f"Model: {version} is {age} old; its log ends at {format_time(trained_until_ms)}.{advice}"


def _allow_more_files() -> None:
    """Each connection is an open file, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + RESERVED_FILES
    if 0 <= soft < wanted:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
