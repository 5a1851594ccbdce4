"""The resource that gives a run its settings, and shows them in the launchpad."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import dagster as dg
from pydantic import create_model

from larf_dagster.basics.errors import InputError
from larf_dagster.filtering.catalog import enter_configured
from larf_dagster.gating.exceptions import record_gate_choices
from larf_dagster.resources.dataset import PARTITIONS_NAME, RunDataset
from larf_dagster.resources.launchpad import changed_in, launchpad_field
from larf_dagster.resources.store import StoreResource
from larf_dagster.settings.config import Config, RunSettings, describe_inherited
from larf_dagster.settings.fields import Settings
from larf_dagster.store.datasets import SCAN_PARTITION

if TYPE_CHECKING:
    _Launchpad = dg.ConfigurableResource[RunSettings | InputError]
else:
    _Launchpad = create_model(
        "Launchpad",
        __base__=dg.ConfigurableResource,
        **{name: launchpad_field(name) for name in Settings.model_fields},
    )


class SettingsResource(_Launchpad):
    """These settings override larf.toml. Like flags, they stay with the dataset for later runs.

    Replace `(unchanged)` with a value, or add any other key. One that is unchanged or left out
    keeps its value from earlier runs, from larf.toml or by default.
    """

    store: dg.ResourceDependency[StoreResource]
    dataset: dg.ResourceDependency[RunDataset | InputError]
    config: dg.ResourceDependency[Config | None]

    @contextmanager
    def yield_for_execution(
        self, context: dg.InitResourceContext
    ) -> Iterator[RunSettings | InputError]:
        """Yield a mistake for the steps to raise. Raised here, it would log three stack traces."""
        settings: RunSettings | InputError
        try:
            settings = self.create_resource(context)
            _ = settings.effective
        except InputError as mistake:
            settings = mistake
        yield settings

    def create_resource(self, context: dg.InitResourceContext) -> RunSettings:
        if isinstance(self.dataset, InputError):
            raise self.dataset
        # Unlike this object's fields, the run's config tells a null from a setting left out.
        config, given = self.dataset.config, changed_in(context.resource_config)
        key, workspace = self.dataset.key, self.store.workspace()
        if key == SCAN_PARTITION:
            settings = RunSettings(config, given=given)
        else:
            is_launched = self.config is None  # a command has its dataset and partition already
            if is_launched:
                enter_configured(key, config, workspace)
            dataset = workspace.datasets.get(key)  # this raises, before an unknown key is added
            if is_launched and context.instance:  # the sensor may not have run yet
                context.instance.add_dynamic_partitions(PARTITIONS_NAME, [key])
            settings = RunSettings(config, dataset.name, dataset.flags, given)
        settings.require_approved()
        if context.log and settings.inherited:
            context.log.info(describe_inherited(settings.inherited))
        if key != SCAN_PARTITION or settings.effective.candidate:
            record_gate_choices(settings, key, workspace.gate_choices)
        return settings
