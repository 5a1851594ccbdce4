"""The Dagster code location."""

import dagster as dg

from larf_dagster.assets import ASSETS
from larf_dagster.automation import filter_dataset, finetune_dataset, scan_model
from larf_dagster.resources.model import model_resource
from larf_dagster.resources.settings import settings_resource
from larf_dagster.resources.store import StoreResource

defs = dg.Definitions(
    assets=ASSETS,
    jobs=[filter_dataset, finetune_dataset, scan_model],
    resources={
        "larf_settings": settings_resource,
        "larf_store": StoreResource(),
        "larf_model": model_resource,
    },
    executor=dg.in_process_executor,
)
