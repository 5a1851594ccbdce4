"""`larf audit`'s look-ups, for notebooks and scripts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from larf_dagster.audit import lookups
from larf_dagster.audit.dossier import dossier_of
from larf_dagster.audit.rows import trace_rows
from larf_dagster.basics.files import StrPath
from larf_dagster.data.column_match import ColumnValue
from larf_dagster.store.workspace import Workspace

WhichVersion = str | int | None


class Audit:
    """Reads a workspace's ledger. Each method returns what its command prints with `--json`.

    A version is given by its number, or by the start of its hash or of an adapter's. The default
    is the latest. An unknown workspace, dataset, version or row raises `InputError`.

    Args:
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
    """

    def __init__(self, home: StrPath | None = None) -> None:
        self._home = Workspace(_path(home)).home

    def versions(self, name: str | None = None) -> list[dict[str, Any]]:
        """List the versions that passed and their adapters, of one dataset or of all."""
        return lookups.list_versions(name, self._workspace)

    def show(self, name: str, version: WhichVersion = None) -> dict[str, Any]:
        """Give a version's lineage, the adapters that were trained on it, and which is live."""
        history = lookups.history_of(name, self._workspace)
        return lookups.lineage_report(dossier_of(history, history.find(_text(version))))

    def diff(self, name: str, old: WhichVersion = None, new: WhichVersion = None) -> dict[str, Any]:
        """Say what changed between two versions. `old` is by default the one before `new`."""
        difference = lookups.compare(name, _text(old), _text(new), self._workspace)
        return difference.model_dump(mode="json")

    def row(
        self,
        *hashes: str,
        file: StrPath | None = None,
        dataset: str | None = None,
        positions: Sequence[int] = (),
        version: WhichVersion = None,
        where: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """Give every decision on some rows, and every adapter that was trained on them.

        Name the rows by their hashes, by a `file` of their records, by their `positions` in a
        `version` of a `dataset`, or by a column's value, as in `where={"customer_id": 42}`.
        """
        workspace, places = self._workspace, list(map(int, positions))  # they may be NumPy's
        conditions = [ColumnValue.of(*pair) for pair in (where or {}).items()]
        chosen, matched = lookups.choose_rows(
            hashes, _path(file), dataset, places, _text(version), conditions, workspace
        )
        return trace_rows(chosen, workspace).model_dump(mode="json") | {"matched": matched}

    def verify(
        self,
        folder: StrPath | None = None,
        *,
        public_key: StrPath | None = None,
        against_ledger: bool = False,
        rescore: int = 0,
        trust_remote_code: bool = False,
    ) -> dict[str, Any]:
        """Recompute a folder's hashes, or else the workspace's. Check the result's `passed`."""
        found = lookups.verify(
            _path(folder), _path(public_key), against_ledger, rescore, trust_remote_code, self._home
        )
        return {"passed": not found.problems, **vars(found), "counts": dict(found.counts)}

    @property
    def _workspace(self) -> Workspace:
        return lookups.existing_workspace(self._home)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _text(version: WhichVersion) -> str | None:
    return None if version is None else str(version)
