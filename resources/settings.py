"""The settings, as a resource whose launchpad form is derived from the settings model."""

from typing import Any

import dagster as dg

from larf_dagster.config import Config, describe_inherited
from larf_dagster.settings import Settings, kinds_of


def _optional_field(name: str) -> dg.Field:
    """With no default of its own, so that whatever is left out still comes from larf.toml."""
    types = kinds_of(name)
    scalar: Any = next((kind for kind in (bool, int, float) if kind in types), str)
    return dg.Field(
        dg.Noneable(scalar) if type(None) in types else scalar,
        is_required=False,
        description=Settings.model_fields[name].description,
    )


@dg.resource(
    config_schema={name: _optional_field(name) for name in Settings.model_fields},
    required_resource_keys={"larf_dataset"},
    description="This run's settings, laid over the dataset's own and those in larf.toml.",
)
def settings_resource(context: dg.InitResourceContext) -> Settings:
    """Read once, so that editing larf.toml does not change a run halfway."""
    config, dataset, given = Config.read(), context.resources.larf_dataset, context.resource_config
    if dataset is None:
        return config.settings(given)
    if context.log and (inherited := config.inherited(given, dataset.name, dataset.flags)):
        context.log.info(describe_inherited(inherited))
    return config.settings(given, dataset.name, dataset.flags)
