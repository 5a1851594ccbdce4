"""`build_definitions` as a Dagster Component, for a project that is laid out in YAML."""

import os

import dagster as dg
from pydantic import Field

from larf_dagster.definitions import build_definitions


class LarfComponent(dg.Component, dg.Model, dg.Resolvable):
    """Filter fine-tuning data for safety, and gate the models that are trained on it."""

    home: str | None = Field(
        default=None,
        description="The workspace, from the project's root. Default: $LARF_HOME, or else .larf",
    )
    key_prefix: str | None = Field(
        default=None, description="Goes before every asset's key, and every job's name."
    )
    upstream: list[str] = Field(
        default=[], description="The keys of the assets to make before a source is read."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        home = context.project_root / os.path.expanduser(self.home) if self.home else None
        return build_definitions(home, key_prefix=self.key_prefix, upstream=self.upstream)
