"""Who is running this, and with which packages."""

import getpass
import os
import platform
from functools import cache
from importlib.metadata import version

_PACKAGES = (
    *("larf-dagster", "dagster", "duckdb", "great-expectations"),
    *("torch", "transformers", "tokenizers", "peft", "datasets"),
)


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


@cache
def packages() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
