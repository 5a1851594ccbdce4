"""Resolve an asset's inputs from the ledger, and refuse any that failed a check or are stale.

Dagster's own blocking checks hold only within a run. An asset that is materialized alone would
build on yesterday's failure, or on inputs that come from different models.
"""

from collections.abc import Collection, Iterable, Mapping

from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Materialization, Recorded
from larf_dagster.store.results import Result

# The names of each asset's blocking checks. `versioned_asset` fills it in.
BLOCKING_CHECKS: dict[str, list[str]] = {}
# Each asset's inputs that stay at one version, and so never go stale. It fills this in too.
PINNED_INPUTS: dict[str, list[str]] = {}


def sound_lineage(
    kinds: Iterable[type[Result]],
    seen: Lineage,
    blocking: Mapping[str, list[str]] = BLOCKING_CHECKS,
) -> Lineage:
    """Return these assets and all that they were made from. Raise if one failed or is stale.

    A caller that has not imported the assets must give `blocking`, whose default is then empty.
    """
    lineage = Lineage()

    def visit(asset: str) -> Recorded:
        if asset not in seen:
            _require_passes(seen.values(), blocking)  # if that is why it is missing
            raise InputError(f"{asset} has not been materialized for this dataset.")
        if asset not in lineage:
            lineage[asset] = seen[asset]
            for upstream, version in seen[asset].inputs.items():
                is_pinned = upstream in PINNED_INPUTS.get(asset, ())
                if not is_pinned and visit(upstream).version != version:
                    stale.append(f"{asset} was made from another {upstream}: materialize it again.")
        return lineage[asset]

    stale: list[str] = []
    for kind in kinds:
        visit(kind.asset)
    _require_passes(lineage.values(), blocking)
    if stale:
        raise GateError("inputs_current", stale[0])
    return lineage


def require_intact(inputs: Iterable[Result], artifacts: Artifacts) -> None:
    """Raise if a stored file of these results is missing, or has changed since it was checked."""
    for result in inputs:
        for artifact in result.artifacts:
            if not artifacts.is_intact(artifact):
                path = artifacts.path(artifact)
                fault = (
                    "is damaged or has changed since it was checked"
                    if path.exists()
                    else "has been freed, erased or lost"
                )
                raise GateError(
                    "files_intact",
                    f"A stored file of {result.asset} {fault} ({path}): run the dataset again.",
                )


def _require_passes(
    materializations: Collection[Materialization], blocking: Mapping[str, list[str]]
) -> None:
    """Raise if a blocking check failed, or has no verdict at all."""
    for made in materializations:
        verdicts = {verdict.check: verdict for verdict in made.verdicts}
        # After a strict run, a check that usually only warns may block too.
        for check in (*blocking.get(made.asset, ()), *verdicts):
            if (verdict := verdicts.get(check)) is None:
                raise GateError(check, f"{made.asset} lacks {check}: materialize it again.")
            if verdict.blocks:
                raise GateError(check, f"{made.asset} failed its check {check}: {verdict.message}")
