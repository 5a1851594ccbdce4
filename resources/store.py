"""The workspace, as a resource."""

import dagster as dg
from pydantic import Field

from larf_dagster.store.workspace import Workspace


class StoreResource(dg.ConfigurableResource["StoreResource"]):
    """The workspace folder: the DuckDB ledger and the artifacts."""

    home: str | None = Field(default=None, description="Default: $LARF_HOME, or else .larf")

    def workspace(self) -> Workspace:
        return Workspace(self.home)
