"""The steps that every asset takes: resolve inputs, reuse or compute, check, and record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from larf_dagster.assets.overrides import with_overrides
from larf_dagster.audit.history import History
from larf_dagster.audit.publication import attachments_of
from larf_dagster.basics.hashing import hash_value
from larf_dagster.basics.people import user
from larf_dagster.checks.inputs import require_intact, sound_lineage
from larf_dagster.checks.policy import exceptions_behind, require_within_policy
from larf_dagster.checks.strict import as_failures, failed_only_strictly
from larf_dagster.checks.suite import Suite
from larf_dagster.checks.validation import validate
from larf_dagster.checks.worker import WORKER
from larf_dagster.filtering.results import Filtered
from larf_dagster.publishing.out_folder import Attachments
from larf_dagster.resources.model import Models
from larf_dagster.settings.approvals import GateException
from larf_dagster.settings.config import RunSettings
from larf_dagster.settings.fields import SETTINGS_OF_ASSET, Settings
from larf_dagster.store.environment import packages
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Environment, Materialization, Verdict
from larf_dagster.store.results import R, Result
from larf_dagster.store.workspace import Workspace


class NothingToDoError(Exception):
    """A step does not apply to this run. It is skipped, and so are the steps after it.

    Its message, if it has one, is shown to the user.
    """


@dataclass(frozen=True)
class Run:
    partition_key: str
    run_settings: RunSettings
    workspace: Workspace
    models: Models
    seen: Lineage
    """The latest record of each of the dataset's assets."""

    @property
    def settings(self) -> Settings:
        return self.run_settings.effective

    def keep_settings_of(self, asset: str) -> None:
        """Store the launchpad's settings for this asset as flags of the dataset.

        Otherwise the next scheduled run would silently undo what they changed.
        """
        run_settings, datasets = self.run_settings, self.workspace.datasets
        used = {
            k: v for k, v in run_settings.given.items() if k in SETTINGS_OF_ASSET.get(asset, ())
        }
        if used and run_settings.dataset:
            flags = datasets.get(self.partition_key).flags
            name, exceptions = run_settings.dataset, run_settings.exceptions
            if (updated := run_settings.config.to_remember(used, name, flags, exceptions)) != flags:
                datasets.remember(self.partition_key, updated)

    def history(self) -> History:
        return History(self.workspace.datasets.get(self.partition_key), self.workspace)

    def attachments(self, filtered: Filtered) -> Attachments:
        history = self.history()
        return attachments_of(
            history, history.find(filtered.version), self.settings, self.workspace
        )


@dataclass(frozen=True)
class Recipe(Generic[R]):
    uses: object
    """Every content hash and setting that can change the result, as JSON values."""
    compute: Callable[[], R]
    needs_model: bool = False
    """Whether `compute` may load weights, and must therefore hold the model lock."""
    pinned: Mapping[str, str] = field(default_factory=dict)
    """The version of each pinned input, by asset name. It need not be that asset's latest."""
    exceptions: Sequence[GateException] = ()
    """Exceptions to the policy that were made outside any step, such as in a call of `protect`."""
    shared_with: "Step | None" = None
    """Another step that does the same work, and whose results serve this one too."""
    annotate: Callable[[R, Sequence[GateException]], R] = lambda result, _exceptions: result
    """Adds what the ledger knows now, and the exceptions to the policy, to a result before it is
    checked, whether it is new or reused."""
    later_warnings: Callable[[R], Sequence[Verdict]] = lambda _result: ()
    """Finds what a later asset would warn of, so that a strict run fails before it publishes."""
    on_pass: Callable[[R], None] = lambda _result: None
    """Publishes a result, new or reused, after it has been checked and recorded."""
    on_failure: Callable[[Materialization], None] = lambda _failed: None
    """Takes down what was published, after a failed check. It runs before the failure is recorded,
    so that a kill cannot leave an adapter live that the ledger says has failed."""


@dataclass(frozen=True)
class Step:
    code_version: str
    body: Callable[..., Recipe[Any]]
    input_types: Sequence[type[Result]]
    result_type: type[Result]
    suite: Suite[Any]

    @property
    def name(self) -> str:
        return self.result_type.asset

    @property
    def upstream(self) -> list[str]:
        return [kind.asset for kind in self.input_types]

    def inputs(self, run: Run) -> list[Result]:
        lineage = sound_lineage(self.input_types, run.seen)
        return [lineage.result(kind) for kind in self.input_types]

    def input_versions(self, run: Run) -> dict[str, str]:
        """Return each input's version from the ledger, by asset name.

        They are not recomputed, because older versions of this package hashed some differently.
        """
        return {name: run.seen[name].version for name in self.upstream}

    def key(self, recipe: Recipe[Any]) -> str:
        owner = recipe.shared_with or self
        return hash_value([owner.name, owner.code_version, recipe.uses])

    def execute(self, run: Run, run_id: str) -> tuple[Materialization, Result]:
        workspace, settings, inputs = run.workspace, run.settings, self.inputs(run)
        require_intact(inputs, workspace.artifacts)
        recipe = self.body(run, *inputs)
        key, exceptions = self.key(recipe), self._exceptions(run, recipe)

        earlier, stored = self._look_up(key, workspace)
        if stored is None and recipe.needs_model:
            run.models.acquire_model_lock()
            earlier, stored = self._look_up(key, workspace)  # the run before may have made it
        if stored is None and self.suite.checks:
            WORKER.start()  # it gets ready while the result is computed
        result = recipe.annotate(stored or recipe.compute(), exceptions)

        known = earlier.verdicts if earlier else ()
        verdicts = validate(self.suite, result, settings, workspace.artifacts, known)
        if settings.strict:
            verdicts = as_failures([*verdicts, *recipe.later_warnings(result)])
        made = Materialization(
            run_id=run_id,
            partition_key=run.partition_key,
            asset=self.name,
            recipe=key,
            version=result.version,
            reused=stored is not None,
            inputs={**self.input_versions(run), **recipe.pinned},
            settings=settings.model_dump(mode="json"),
            result=result.model_dump(mode="json"),
            verdicts=with_overrides(verdicts, settings),
            environment=Environment(
                user=user(), packages=packages(), approver=settings.approver, exceptions=exceptions
            ),
        )
        if not (made.passed or failed_only_strictly(made, self.suite)):
            recipe.on_failure(made)
        workspace.ledger.record(made)
        run.keep_settings_of(self.name)
        if made.passed:
            recipe.on_pass(result)
        return made, result

    def _exceptions(self, run: Run, recipe: Recipe[Any]) -> tuple[GateException, ...]:
        """Return the exceptions to the policy behind this step. Raise if an input lacks one."""
        lineage = sound_lineage(self.input_types, run.seen)
        require_within_policy(lineage.values(), run.run_settings.config.policy)
        inputs = [lineage[name] for name in self.upstream]
        for asset, version in recipe.pinned.items():
            records = run.workspace.ledger.history(run.partition_key, asset)
            inputs += [made for made in records if made.version == version][-1:]
        found = exceptions_behind(self.name, run.run_settings.exceptions, inputs)
        return (*found, *recipe.exceptions)

    def _look_up(
        self, key: str, workspace: Workspace
    ) -> tuple[Materialization | None, Result | None]:
        """Find the last record with this recipe, and its result if that can be reused."""
        if (earlier := workspace.ledger.with_recipe(key)) is None:
            return None, None
        result = self.result_type.model_validate(earlier.result)
        is_sound = earlier.passed or failed_only_strictly(earlier, self.suite)
        stands = result.is_complete if is_sound else result.is_final
        return earlier, result if stands and all(
            map(workspace.artifacts.is_intact, result.artifacts)
        ) else None
