"""Run Dagster's webserver and daemon on the workspace, for `larf ui`."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from dotenv import dotenv_values

from larf_dagster.assets.placement import UNPREFIXED
from larf_dagster.automation.code_location import assemble_definitions
from larf_dagster.automation.jobs import filter_dataset
from larf_dagster.automation.runs import sync_datasets
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note
from larf_dagster.basics.terminal import print_lines, relay_to_stderr
from larf_dagster.runner.instance import open_instance
from larf_dagster.settings.config import Config
from larf_dagster.store.workspace import Workspace

_SECONDS_TO_STOP = 20
_MODULE = "larf_dagster.definitions"


def serve(host: str, port: int) -> bool:
    config, workspace = Config.read(), Workspace()
    # Report a bad schedule or setting in one sentence now, and not in Dagster's log later.
    assemble_definitions(None, config)
    config.settings({})
    workspace.database.require_readable()
    for name, value in dotenv_values(".env").items():  # in `dagster dev`, .env overrides ours
        if (home := _homes(workspace).get(name)) and Path(value or "").absolute() != Path(home):
            raise InputError(f".env would move the UI off {workspace.home}: take {name} out of it.")
    if workspace.ui_lock.is_taken():
        raise InputError(f"`larf ui` is already running on {workspace.home}.")
    if not ipaddress.ip_address(_bindable_address(host, port)).is_loopback:
        note(
            f"Warning: Dagster has no login. Anyone who can reach {host}:{port} can read and run "
            "anything as you."
        )
    with open_instance(workspace) as instance:
        for problem in sync_datasets(config, workspace, instance, UNPREFIXED).problems:
            note(problem)

    # Set the handlers first, or the children of a background job would inherit an ignored SIGINT.
    stopping = Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, lambda *_: stopping.set())

    with workspace.ui_lock.held("another `larf ui`"):
        dagster = _start(host, port, workspace)
        log = Thread(target=relay_to_stderr, args=[dagster.stdout], daemon=True)
        log.start()
        try:
            _wait_until(
                lambda: stopping.is_set() or dagster.poll() is not None or _is_listening(host, port)
            )
            if not stopping.is_set() and dagster.poll() is None:
                url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
                print_lines(_places(url, workspace))
            _wait_until(lambda: stopping.is_set() or dagster.poll() is not None)
        finally:
            _stop(dagster)
            log.join(_SECONDS_TO_STOP)
    if not stopping.is_set():
        raise RuntimeError("Dagster stopped by itself: its log is above.")
    return True


def _places(url: str, workspace: Workspace) -> list[str]:
    return [
        f"UI      {url}",
        f"filter  {url}/locations/{_MODULE}/jobs/{filter_dataset.name}",
        f"inbox   {workspace.inbox}",
        f"outbox  {workspace.outbox}",
    ]


def _homes(workspace: Workspace) -> dict[str, str]:
    return {"LARF_HOME": str(workspace.home), "DAGSTER_HOME": str(workspace.dagster_home)}


def _start(host: str, port: int, workspace: Workspace) -> subprocess.Popen[bytes]:
    """Start `dagster dev` in a new process group, which its servers and runs will share."""
    timeouts = {f"DAGSTER_{kind}_GRPC_TIMEOUT_SECONDS": "900" for kind in ("SENSOR", "SCHEDULE")}
    return subprocess.Popen(
        [
            *(sys.executable, "-W", "ignore", "-m", "dagster", "dev"),
            *("--module-name", _MODULE, "--log-level", "warning"),
            *("--host", host, "--port", str(port)),
        ],
        env={**timeouts, **os.environ, **_homes(workspace)},  # a tick may have gigabytes to hash
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _stop(dagster: subprocess.Popen[bytes]) -> None:
    """Interrupt the process group, so that each run records its end. Then kill what is left."""

    def send(number: int) -> bool:
        dagster.poll()  # a child that has not been reaped still counts as one of the group
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(dagster.pid, number)
            return True
        return False

    send(signal.SIGINT)
    deadline = time.monotonic() + _SECONDS_TO_STOP
    _wait_until(lambda: not send(0) or time.monotonic() > deadline)
    send(signal.SIGKILL)
    dagster.wait()


def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.2)


def _bindable_address(host: str, port: int) -> str:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as server:
            return str(server.getsockname()[0])
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"Cannot listen on {host}:{port}: {cause}. Try --port.") from error


def _is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False
