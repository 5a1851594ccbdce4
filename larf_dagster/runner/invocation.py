"""The workspace, configuration and flags of one command, or of one call from Python."""

from dataclasses import dataclass
from pathlib import Path

from larf_dagster.audit.sharing import take_in
from larf_dagster.basics.people import declared_approver
from larf_dagster.notifications.triggers import notifying_failure
from larf_dagster.settings.config import Config, RunSettings, Values, checked
from larf_dagster.store.workspace import Workspace


@dataclass(frozen=True)
class Invocation:
    flags: Values
    config: Config
    workspace: Workspace

    @classmethod
    def start(cls, flags: Values, home: Path | None = None) -> "Invocation":
        """Validate the flags, and read larf.toml and its reviews file, which are not read again."""
        valid, workspace = checked(flags), Workspace(home)
        if approver := declared_approver(valid.pop("approver", None)):
            valid["approver"] = approver
        with notifying_failure(workspace):
            config = Config.read()
            take_in(config, workspace)  # what the file brings is not this approver's act
        return cls(valid, config, Workspace(home, approver))

    def settings_for(self, dataset: str, remembered: Values) -> RunSettings:
        return RunSettings(self.config, dataset, remembered, self.flags)
