"""The resource that gives a run its settings, and shows them in the launchpad."""

from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, create_model

from larf_dagster.filtering.catalog import enter_configured
from larf_dagster.gating.exceptions import record_gate_choices
from larf_dagster.resources.store import StoreResource
from larf_dagster.settings.config import Config, RunSettings, describe_inherited
from larf_dagster.settings.fields import Settings, kinds_of, takes_auto
from larf_dagster.store.datasets import SCAN_PARTITION


def _launchpad_field(name: str) -> Any:
    """Return the type and the pydantic field that show one setting in the launchpad.

    The default comes from a factory, because Dagster would put a plain one into every run's config.
    """
    scalar = next((kind for kind in (bool, int, float) if kind in kinds_of(name)), str)
    description = Settings.model_fields[name].description
    kind = Any if takes_auto(name) else scalar | None
    return kind, Field(default_factory=lambda: None, description=description)


if TYPE_CHECKING:
    _Launchpad = dg.ConfigurableResource[RunSettings]
else:
    _Launchpad = create_model(
        "Launchpad",
        __base__=dg.ConfigurableResource,
        **{name: _launchpad_field(name) for name in Settings.model_fields},
    )


class SettingsResource(_Launchpad):
    """These settings override larf.toml. Like flags, they stay with the dataset for later runs."""

    store: dg.ResourceDependency[StoreResource]
    dataset: dg.ResourceDependency[str]
    config: dg.ResourceDependency[Config | None]

    def create_resource(self, context: dg.InitResourceContext) -> RunSettings:
        """Read larf.toml once, unless a command already has, so that an edit changes no run."""
        # Unlike this object's fields, the run's config tells a null from a setting left out.
        config, given = self.config or Config.read(), context.resource_config
        key, workspace = self.dataset, self.store.workspace()
        if key == SCAN_PARTITION:
            settings = RunSettings(config, given=given)
        else:
            if self.config is None:  # a command has registered its dataset already
                enter_configured(key, config, workspace)
            dataset = workspace.datasets.get(key)
            settings = RunSettings(config, dataset.name, dataset.flags, given)
        settings.require_approved()
        if context.log and settings.inherited:
            context.log.info(describe_inherited(settings.inherited))
        if key != SCAN_PARTITION or settings.effective.candidate:
            record_gate_choices(settings, key, workspace.gate_choices)
        return settings
