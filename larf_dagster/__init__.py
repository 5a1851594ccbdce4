"""Layer-Aware Representation Filtering of fine-tuning data, as a Dagster pipeline.

The names here and those in `larf_dagster.definitions` are public. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from larf_dagster.basics.errors import GateError, InputError

__version__ = "0.2.0"
__all__ = [
    "Audit",
    "FilterResult",
    "FinetuneResult",
    "GateError",
    "GateResult",
    "InputError",
    "LarfComponent",
    "ReleasedModel",
    "filter_dataset",
    "finetune",
    "gate_model",
    "load_kept",
    "protect",
    "review_rows",
]

_MODULES = {
    "Audit": "audit.api",
    "FilterResult": "publishing.filter_result",
    "LarfComponent": "component",
    "ReleasedModel": "audit.live_release",
    "FinetuneResult": "runner.finetune_api",
    "finetune": "runner.finetune_api",
    "review_rows": "runner.api",
    "GateResult": "publishing.gate_report",
    "filter_dataset": "runner.api",
    "gate_model": "runner.gate",
    "load_kept": "filtering.kept_dataset",
    "protect": "runner.protect",
}

if TYPE_CHECKING:
    from larf_dagster.audit.api import Audit
    from larf_dagster.audit.live_release import ReleasedModel
    from larf_dagster.component import LarfComponent
    from larf_dagster.filtering.kept_dataset import load_kept
    from larf_dagster.publishing.filter_result import FilterResult
    from larf_dagster.publishing.gate_report import GateResult
    from larf_dagster.runner.api import filter_dataset, review_rows
    from larf_dagster.runner.finetune_api import FinetuneResult, finetune
    from larf_dagster.runner.gate import gate_model
    from larf_dagster.runner.protect import protect
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, because importing Dagster takes a second."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
