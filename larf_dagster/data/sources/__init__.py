"""Where datasets come from: a path, a glob, a URL, or rows on the Hub or in DuckDB."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.data.sources.base import Origin
from larf_dagster.data.sources.hub import HubDataset
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.data.sources.remote import RemoteFiles
from larf_dagster.data.sources.warehouse import WarehouseRows

_URL = re.compile(r"[a-z][\w+.-]*(://|::)")


def locate(text: str, folder: Path = Path()) -> str:
    """Return the location in the form that is recorded. A relative path starts from `folder`."""
    if not text.strip():  # an unset shell variable must not mean the whole current folder
        raise InputError("The data's path is empty.")
    if text.startswith(WarehouseRows.PREFIX):
        rows = WarehouseRows.at(text)
        return replace(rows, file=(folder / os.path.expanduser(rows.file)).absolute()).location
    if not _URL.match(text):
        return str((folder / os.path.expanduser(text)).absolute())
    if re.search(r"://[^/@]*:[^/@]*@", text):
        raise InputError("A source's URL is recorded, so it cannot hold a password.")
    return text


def open_origin(location: str, hash_of: Callable[[Path], str] = hash_file) -> Origin:
    if location.startswith(HubDataset.PREFIX):
        return HubDataset(location)
    if location.startswith(WarehouseRows.PREFIX):
        return WarehouseRows.at(location)
    return RemoteFiles(location) if _URL.match(location) else LocalFiles(Path(location), hash_of)
