"""Which process is running this, and with which packages."""

import os
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import psutil

from larf_dagster.basics.hashing import hash_value

_PACKAGES = (
    *("larf-dagster", "dagster", "duckdb", "great-expectations"),
    *("torch", "transformers", "tokenizers", "peft", "datasets"),
)


@cache
def packages() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def this_process() -> str:
    return f"{_machine()} {os.getpid()}"


def has_ended(process: str) -> bool:
    """Tell whether a process is known to have ended. On another machine, that cannot be known."""
    machine, pid = process.split()
    if machine != _machine():
        return False
    try:
        return bool(psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _machine() -> str:
    """Identify the host and the PID namespace. Containers can share the one without the other."""
    namespace = Path("/proc/self/ns/pid")
    return hash_value([platform.node(), namespace.exists() and str(namespace.readlink())])[:12]
