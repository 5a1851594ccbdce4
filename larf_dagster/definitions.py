"""The Dagster code location."""

import os
from collections.abc import Iterable, Sequence

import dagster as dg

from larf_dagster.assets.placement import Placement, Upstream
from larf_dagster.assets.versioning import DATASETS
from larf_dagster.automation.code_location import assemble_definitions
from larf_dagster.basics.files import StrPath

__all__ = ["DATASETS", "build_definitions", "defs"]


def build_definitions(
    home: StrPath | None = None,
    *,
    key_prefix: str | Sequence[str] | None = None,
    upstream: Iterable[Upstream] | None = None,
) -> dg.Definitions:
    """Build definitions to merge into your own. They leave your executor and I/O manager alone.

    Args:
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        key_prefix: Goes before every asset's key, and before the name of every job, group,
            resource, sensor and schedule.
        upstream: Your assets, or their keys, that must be made before `source_dataset` is read.
    """
    placement = Placement.of(key_prefix, upstream)
    return assemble_definitions(None if home is None else os.fspath(home), placement=placement)


defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))
