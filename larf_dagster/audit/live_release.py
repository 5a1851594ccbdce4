"""Decide whether a model that was released earlier would still be released now."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from larf_dagster.audit.history import History
from larf_dagster.basics.errors import GateError
from larf_dagster.checks.policy import breaches_in
from larf_dagster.gating.candidate import Kind
from larf_dagster.gating.exceptions import require_set_aside
from larf_dagster.gating.release_log import Published, failed_measurements
from larf_dagster.gating.strictness import laxer_settings
from larf_dagster.publishing.release import require_releasable_data
from larf_dagster.settings.config import Config, RunSettings
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class ReleasedModel:
    """A dataset's live model, which has passed the safety gate."""

    name: str
    """The dataset's name."""
    adapter: Path
    """The released folder, with its card and manifest. Unlike the link, it never changes."""
    adapter_version: str
    """The hash that `larf audit` and `larf rollback` take."""
    kind: Kind
    data_version: str
    exceptions: list[str]
    """The ways in which the gate was loosened, with who did it and why."""


def released_model(dataset: Dataset, workspace: Workspace) -> ReleasedModel:
    """Return the live model. Raise `GateError` unless the dataset's gates pass now.

    A failure of newer data or of a newer model leaves the earlier one live. It is refused here all
    the same, until a person confirms it: otherwise a run would succeed with an old model.
    """
    history, ledger = History(dataset, workspace), workspace.ledger
    live, events = history.release_log.live(dataset.key), history.release_log.events(dataset.key)
    if not (live and history.linked and history.linked.folder == live.folder):
        last = f" Its history ends with: {str(events[-1]).rstrip('.')}." if events else ""
        raise GateError("released", f"{dataset.name!r} has no live model.{last}")
    require_releasable(live, history)

    chosen = next(e for e in reversed(events) if e.event in ("released", "rolled back"))
    since = max(chosen.sequence, ledger.link_to(live.made).sequence)
    confirm = (
        "To use it all the same, confirm it with "
        f"`larf rollback {dataset.name} {live.adapter[:12]} --reason TEXT`."
    )
    for made in ledger.latest(dataset.key).values():
        if (failed := failed_measurements(made)) and ledger.link_to(made).sequence > since:
            cause = f"{made.asset} has failed {failed[0]} since the live model was released."
            raise GateError(failed[0], f"{cause} {confirm}")
    accepted = {exception.what for exception in chosen.exceptions}
    for shortfall in shortfalls(live, history):
        if shortfall not in accepted:
            cause = f"The live model would not be released now. {shortfall}"
            raise GateError("inputs_current", f"{cause} {confirm}")
    return ReleasedModel(
        name=dataset.name,
        adapter=workspace.artifacts.path(live.folder),
        adapter_version=live.adapter,
        kind=live.evaluation.tuned.kind,
        data_version=live.data_version,
        exceptions=list(map(str, chosen.exceptions)),
    )


def require_releasable(release: Published, history: History) -> None:
    """Raise if a failure stands against the weights, their data was erased, or they are damaged."""
    evaluation, workspace = release.evaluation, history.workspace
    require_set_aside(history.release_log.failures(evaluation.subject), evaluation.result)
    require_releasable_data(release.data_version, workspace.ledger)
    if not workspace.artifacts.is_intact(release.folder):
        message = f"Adapter {release.adapter[:12]} has been freed, damaged or lost: train again."
        raise GateError("files_intact", message)


def shortfalls(release: Published, history: History) -> Iterator[str]:
    """Yield each reason to refuse an earlier release now that a person may set aside."""
    evaluation, dataset = release.evaluation, history.dataset
    declared = {exception.setting for exception in evaluation.result.exceptions}
    config = Config.read()
    breaches = breaches_in(history.lineage(evaluation.made).values(), config.policy)
    yield from (f"{breach}." for breach in breaches.values())
    configured = RunSettings(config, dataset.name).configured
    for name, description in laxer_settings(evaluation.made.settings, configured).items():
        if name not in declared and name not in breaches:
            yield f"In its evaluation, {description}."
    if count := history.workspace.reviews.pending_removals(dataset.key, release.data_version):
        yield f"Its data kept rows that a review has removed since ({count:,})."
