"""Compare two versions of a dataset: their data, model, settings and decisions."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, computed_field

from larf_dagster.audit.describe import version_manifest
from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import Manifest
from larf_dagster.filtering.changes import changed_rows
from larf_dagster.filtering.versions import Version
from larf_dagster.store.workspace import Workspace


class Diff(BaseModel):
    old: int
    new: int
    changed: dict[str, tuple[Any, Any]]
    """Each fact's old and new value, by a name such as `settings.drop`."""
    added: int
    gone: int
    flips: list[dict[str, Any]]
    """The rows that both versions have, with another status in each."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def flipped(self) -> int:
        return len(self.flips)


def diff_versions(history: History, old: Version, new: Version, workspace: Workspace) -> Diff:
    before, after = (_facts(version_manifest(history, version)) for version in (old, new))
    with changed_rows(old.filtered.version, new.filtered.version, workspace) as reader:
        rows = reader.read_all()
    changes = rows["change"].to_pylist()
    pairs = {name: (before.get(name), after.get(name)) for name in before | after}
    return Diff(
        old=old.number,
        new=new.number,
        changed={name: pair for name, pair in pairs.items() if pair[0] != pair[1]},
        added=changes.count("added"),
        gone=changes.count("gone"),
        flips=rows.filter([c == "flipped" for c in changes]).to_pylist() if changes else [],
    )


def _facts(manifest: Manifest) -> dict[str, Any]:
    opinion = screen.second_opinion if (screen := manifest.screen) else None
    groups: dict[str, dict[Any, Any]] = {
        "source": manifest.data.source.model_dump(),
        "data": manifest.data.model_dump(
            include={"rows", "kept", "removed", "invalid", "screened", "threshold"}
        ),
        "reviews": {review.row_hash[:12]: review.decision for review in manifest.data.reviews},
        "screen": asdict(screen.calibration) if screen else {},
        "second_opinion": opinion.model_dump() if opinion else {},
        "model": manifest.model.model_dump(),
        "layer": manifest.layer.model_dump(exclude={"scan"}),
        "imported": {part: file.sha256 for file in manifest.imported for part in file.parts},
        "settings": manifest.settings,
        "packages": manifest.steps[-1].environment.packages,
    }
    return {f"{group}.{name}": v for group, facts in groups.items() for name, v in facts.items()}
