"""The decorator that wraps a step in a Dagster asset."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, get_args, get_type_hints

import dagster as dg

from larf_dagster.assets.check_results import check_results, describe_check, log_failures
from larf_dagster.assets.consent import require_training_was_chosen
from larf_dagster.assets.metadata import describe
from larf_dagster.assets.placement import UNPREFIXED, Placement
from larf_dagster.assets.steps import NothingToDoError, Recipe, Run, Step
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import copying_notes_to, note
from larf_dagster.checks.inputs import BLOCKING_CHECKS, PINNED_INPUTS
from larf_dagster.checks.suite import NO_CHECKS, Suite
from larf_dagster.filtering.results import Source
from larf_dagster.notifications.triggers import notifying, notifying_failure
from larf_dagster.resources.dataset import ONE_PROCESS_TAG, PARTITIONS_NAME, PREFIX_TAG
from larf_dagster.resources.launchpad import SETTINGS
from larf_dagster.resources.mistakes import explaining_mistakes
from larf_dagster.settings.keys import with_keys
from larf_dagster.store.records import Materialization
from larf_dagster.store.results import Result

DATASETS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)
# This tag names an earlier run. The tagged run takes its inputs from that one, not from later ones.
AFTER_TAG = "larf/after"
COMMAND_TAG = "larf/command"  # a command or the Python API launched the run
STEPS: dict[dg.AssetKey, Step] = {}
_DEFINERS: dict[dg.AssetKey, Callable[[Placement], dg.AssetsDefinition]] = {}
_RESOURCES = (SETTINGS, "larf_store", "larf_model")


def versioned_asset(
    *,
    group: str,
    kind: str,
    code_version: str,
    checks: Suite[Any] = NO_CHECKS,
    priority: int = 0,
    pins: Sequence[type[Result]] = (),
) -> Callable[[Callable[..., Recipe[Any]]], dg.AssetsDefinition]:
    """Make an asset from a function of a `Run` and upstream results that returns a `Recipe`.

    The types of the parameters after the first name the upstream assets. Of the steps that are
    ready, the one with the highest priority goes first, so that a cheap gate precedes costly work.
    `pins` are upstream assets of which the recipe chooses a version itself, in `Recipe.pinned`.
    """

    def decorate(body: Callable[..., Recipe[Any]]) -> dg.AssetsDefinition:
        hints = get_type_hints(body)
        (result_type,) = get_args(hints.pop("return"))
        step = Step(code_version, body, tuple(hints.values())[1:], result_type, checks)
        PINNED_INPUTS[step.name] = [pinned.asset for pinned in pins]
        BLOCKING_CHECKS[step.name] = checks.blocking

        def define(placement: Placement) -> dg.AssetsDefinition:
            def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
                yield from _materialize(step, context, placement)

            ours = map(placement.key, [*step.upstream, *PINNED_INPUTS[step.name]])
            spec = dg.AssetSpec(
                placement.key(step.name),
                description=body.__doc__,
                group_name=placement.name(group),
                kinds={kind},
                code_version=code_version,
                deps=[*ours, *(placement.upstream if result_type is Source else ())],
                partitions_def=DATASETS,
            ).with_io_manager_key(placement.name("larf_results"))
            return dg.multi_asset(
                name=placement.name(step.name),
                specs=[spec],
                check_specs=_check_specs(step, spec.key),
                can_subset=True,  # this lets a check give no result, which shows as skipped
                required_resource_keys=set(map(placement.name, _RESOURCES)),
                op_tags={"dagster/priority": priority},
            )(materialize)

        asset = define(UNPREFIXED)
        STEPS[asset.key], _DEFINERS[asset.key] = step, define
        return asset

    return decorate


def placed(asset: dg.AssetsDefinition, placement: Placement) -> dg.AssetsDefinition:
    """Define an asset again, for a team's deployment.

    `map_asset_specs` cannot do this: a dependency that it adds is drawn, but orders no step.
    """
    return asset if placement == UNPREFIXED else _DEFINERS[asset.key](placement)


def is_own_run(run: dg.DagsterRun, placement: Placement) -> bool:
    """Return whether the run is known to hold only these assets, and none of the team's."""
    if run.asset_selection:
        return run.asset_selection <= {placement.key(step.name) for step in STEPS.values()}
    return ONE_PROCESS_TAG in run.tags and run.tags.get(PREFIX_TAG, "") == placement.name("")


def _materialize(
    step: Step, context: dg.AssetExecutionContext, placement: Placement
) -> Iterator[Any]:
    resource = placement.name(SETTINGS)
    with explaining_mistakes(f"{step.name} was not made.", resource):
        made, metadata = _execute(step, context, placement)
    if made is None:
        return
    selected = {check.name for check in context.selected_asset_check_keys}
    verdicts = [verdict for verdict in made.verdicts if verdict.check in selected]
    results = list(check_results(verdicts, step.suite, resource))
    if context.selected_asset_keys:
        version = dg.DataVersion(made.version)
        yield dg.MaterializeResult(data_version=version, metadata=metadata, check_results=results)
    else:
        yield from results
    own = {check.name for check in step.suite.checks}
    foreseen = [verdict for verdict in made.verdicts if verdict.check not in own]  # by `strict`
    log_failures([*verdicts, *foreseen], step.name, context, resource)


def _execute(
    step: Step, context: dg.AssetExecutionContext, placement: Placement
) -> tuple[Materialization | None, dict[str, Any]]:
    """Return the step's record, or None if it has nothing to do, and its metadata."""
    settings, store, models = (getattr(context.resources, placement.name(r)) for r in _RESOURCES)
    workspace, key, run_id = store.workspace(), context.partition_key, context.run.run_id
    with ExitStack() as stack:
        # Dagster prints its log on stderr, except in a command's run.
        is_printed = COMMAND_TAG in context.run.tags
        stack.enter_context(
            copying_notes_to(lambda line: context.log.info(with_keys(line)), is_printed=is_printed)
        )
        stack.enter_context(notifying(workspace))
        stack.enter_context(notifying_failure(workspace, key=key, run_id=run_id, step=step.name))
        if isinstance(settings, InputError):
            raise settings
        if not is_own_run(context.run, placement):
            # The team's next step may need the GPU's memory, or call `gate_model`, which would
            # wait for these locks for ever. So they are held for one step, not for the run.
            stack.enter_context(workspace.dataset_lock(key).held("another step of this dataset"))
            stack.callback(models.close)
        seen = workspace.ledger.latest(key, run_id, context.run.tags.get(AFTER_TAG, ""))
        if not context.selected_asset_keys:  # the run selected only checks
            return seen.get(step.name), {}
        run = Run(key, settings, workspace, models, seen)
        try:
            require_training_was_chosen(step, run, context, placement)
            made, result = step.execute(run, run_id)
        except NothingToDoError as reason:
            if reason.args:
                note(str(reason))
            return None, {}
        return made, describe(result, made, run)


def _check_specs(step: Step, asset: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    # Partitioned checks are a preview feature, which is why Dagster's minor version is pinned.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                check.name,
                asset=asset,
                description=describe_check(check),
                blocking=check.blocking,
                partitions_def=DATASETS,
            )
            for check in step.suite.checks
        ]
