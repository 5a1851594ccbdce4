"""What every asset does around its own work: gate, reuse or compute, check, and record."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, get_args, get_type_hints

import dagster as dg

from larf_dagster.assets.inputs import Lineage, load_inputs, sound_lineage
from larf_dagster.hashing import hash_value
from larf_dagster.pipeline.results import R, Result
from larf_dagster.quality.checks import NO_CHECKS, Suite
from larf_dagster.quality.gates import SUITES, with_overrides
from larf_dagster.quality.validation import validate
from larf_dagster.resources.model import Models
from larf_dagster.settings import Settings
from larf_dagster.store.records import Materialization, Verdict
from larf_dagster.store.workspace import Workspace

DATASETS = dg.DynamicPartitionsDefinition(name="larf_datasets")
# A run with this tag takes its inputs from the run that it names, whatever has come since.
AFTER_TAG = "larf/after"


@dataclass(frozen=True)
class Run:
    partition_key: str
    settings: Settings
    workspace: Workspace
    models: Models
    lineage: Lineage
    """Everything upstream of the asset, as the ledger has it."""


@dataclass(frozen=True)
class Recipe(Generic[R]):
    uses: object
    """Every content hash and setting that can change the result, as JSON values."""
    compute: Callable[[], R]
    on_pass: Callable[[R], None] = lambda _result: None
    """What to do with a result, new or reused, once it has been checked and recorded."""
    on_failure: Callable[[R], None] = lambda _result: None


def versioned_asset(
    *, group: str, code_version: str, priority: int = 0
) -> Callable[[Callable[..., Recipe[Any]]], dg.AssetsDefinition]:
    """Make an asset of a function from a `Run` and upstream results to a `Recipe`.

    The parameters after the first are named for the upstream assets. Of the steps that are ready,
    the one with the highest priority goes first, so that a cheap gate comes before costly work.
    """

    def decorate(body: Callable[..., Recipe[Any]]) -> dg.AssetsDefinition:
        name, hints = body.__name__, get_type_hints(body)
        suite = SUITES.get(name, NO_CHECKS)
        (result_type,) = get_args(hints.pop("return"))
        input_types: dict[str, type[Result]] = dict(list(hints.items())[1:])

        def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
            resources = context.resources
            settings, workspace = resources.larf_settings, resources.larf_store.workspace()
            runs = (context.run.run_id, context.run.tags.get(AFTER_TAG, ""))
            seen = workspace.ledger.latest(context.partition_key, *runs)
            lineage = sound_lineage(input_types, seen)
            inputs = load_inputs(input_types, lineage, workspace.artifacts)
            run = Run(context.partition_key, settings, workspace, resources.larf_model, lineage)

            recipe = body(run, **inputs)
            key = hash_value([name, code_version, recipe.uses])
            earlier = workspace.ledger.with_recipe(key)
            stored = _reusable(earlier, result_type, workspace)
            result = stored or recipe.compute()

            known = earlier.verdicts if earlier else ()
            verdicts = validate(suite, result, settings, workspace.artifacts, known)
            made = Materialization(
                run_id=context.run.run_id,
                partition_key=run.partition_key,
                asset=name,
                recipe=key,
                version=result.version,
                reused=stored is not None,
                inputs={asset: upstream.version for asset, upstream in inputs.items()},
                settings=settings.model_dump(mode="json"),
                result=result.model_dump(mode="json"),
                verdicts=with_overrides(verdicts, settings),
            )
            workspace.ledger.record(made)
            (recipe.on_pass if made.passed else recipe.on_failure)(result)
            yield dg.MaterializeResult(
                data_version=dg.DataVersion(made.version),
                metadata={**result.facts, "reused": made.reused},
                check_results=list(map(_check_result, made.verdicts)),
            )

        return dg.asset(
            name=name,
            description=body.__doc__,
            group_name=group,
            code_version=code_version,
            deps=list(input_types),
            partitions_def=DATASETS,
            check_specs=_check_specs(name, suite),
            required_resource_keys={"larf_settings", "larf_store", "larf_model"},
            op_tags={"dagster/priority": priority},
        )(materialize)

    return decorate


def _reusable(earlier: Materialization | None, kind: type[R], workspace: Workspace) -> R | None:
    if earlier is None:
        return None
    result = kind.model_validate(earlier.result)
    if not (earlier.passed or result.is_final):
        return None
    return result if all(map(workspace.artifacts.is_intact, result.artifacts)) else None


def _check_specs(asset: str, suite: Suite[Any]) -> list[dg.AssetCheckSpec]:
    # Partitioned checks are a preview feature, which is why Dagster's minor version is pinned.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                check.name,
                asset=asset,
                description=check.description,
                blocking=check.blocking,
                partitions_def=DATASETS,
            )
            for check in suite.checks
        ]


def _check_result(verdict: Verdict) -> dg.AssetCheckResult:
    stops = verdict.blocking and verdict.override is None
    return dg.AssetCheckResult(
        check_name=verdict.check,
        passed=verdict.passed,
        severity=dg.AssetCheckSeverity.ERROR if stops else dg.AssetCheckSeverity.WARN,
        description=verdict.message,
        metadata={
            label: value
            for f in verdict.findings
            for label, value in ((f.measure, f.observed), (f"{f.measure}, expected", f.limit))
        }
        | {f"override, {name}": text for name, text in verdict.override or ()},
    )
