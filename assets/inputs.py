"""Resolve an asset's inputs from the ledger, and refuse those that it must not build on."""

from collections.abc import Mapping

from larf_dagster.errors import InputError
from larf_dagster.pipeline.results import Result
from larf_dagster.store.records import Materialization
from larf_dagster.store.workspace import Workspace


def resolve_inputs(
    types: Mapping[str, type[Result]], run_id: str, partition_key: str, workspace: Workspace
) -> dict[str, Result]:
    """Dagster's own blocking checks hold only within a run: an asset that is materialized alone
    would build on yesterday's failure, or on inputs that come from different models."""
    seen = workspace.ledger.seen_by_run(run_id, partition_key)
    inputs = {}
    for asset, result_type in types.items():
        _require_sound(asset, seen)
        inputs[asset] = result = result_type.model_validate(seen[asset].result)
        if seen[asset].run_id != run_id and not all(
            map(workspace.artifacts.is_intact, result.artifacts)
        ):
            raise InputError(f"A stored file of {asset} is damaged: materialize it again.")
    return inputs


def _require_sound(asset: str, seen: Mapping[str, Materialization]) -> None:
    if asset not in seen:
        raise InputError(f"{asset} has not been materialized for this dataset.")
    for verdict in seen[asset].verdicts:
        if verdict.blocks:
            raise InputError(f"{asset} failed its check {verdict.check}: {verdict.message}")
    for upstream, version in seen[asset].inputs.items():
        _require_sound(upstream, seen)
        if seen[upstream].version != version:
            raise InputError(f"{asset} was made from another {upstream}: materialize it again.")
