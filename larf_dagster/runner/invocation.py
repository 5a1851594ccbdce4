"""The workspace, configuration and flags of one command, or of one call from Python."""

from dataclasses import dataclass
from pathlib import Path

from larf_dagster.audit.sharing import take_in
from larf_dagster.settings.config import Config, Values, checked
from larf_dagster.store.workspace import Workspace


@dataclass(frozen=True)
class Invocation:
    flags: Values
    config: Config
    workspace: Workspace

    @classmethod
    def start(cls, flags: Values, home: Path | None = None) -> "Invocation":
        """Validate the flags, and read larf.toml and its reviews file, which are not read again."""
        invocation = cls(checked(flags), Config.read(), Workspace(home))
        take_in(invocation.config, invocation.workspace)
        return invocation
