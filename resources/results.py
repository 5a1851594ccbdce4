"""The I/O manager that gives a team's asset a filtered dataset or a released model to work on."""

import dagster as dg

from larf_dagster.audit.live_release import ReleasedModel, released_model
from larf_dagster.audit.sharing import take_in
from larf_dagster.basics.errors import InputError
from larf_dagster.filtering.results import Filtered, Source
from larf_dagster.gating.results import RELEASES
from larf_dagster.publishing.filter_result import FilterResult, current_result
from larf_dagster.resources.mistakes import explaining_mistakes
from larf_dagster.settings.config import Config
from larf_dagster.store.workspace import Workspace

_LOADERS = {Filtered.asset: current_result} | {kind.asset: released_model for kind in RELEASES}


def results_io_manager(store_key: str, settings_key: str) -> dg.IOManagerDefinition:
    """Require the store by its key: `load_asset_value` cannot find a nested resource."""

    @dg.io_manager(required_resource_keys={store_key})
    def results(context: dg.InitResourceContext) -> _Results:
        """Loads a filtered dataset or a released model from the workspace, if its gates pass."""
        return _Results(getattr(context.resources, store_key).workspace(), settings_key)

    return results


class _Results(dg.IOManager):
    def __init__(self, workspace: Workspace, settings_key: str) -> None:
        self._workspace = workspace
        self._settings_key = settings_key

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise TypeError("The assets store their own results, and give Dagster no value.")

    def load_input(self, context: dg.InputContext) -> FilterResult | ReleasedModel:
        if not context.has_input_name:  # `load_asset_value` has no step to fail
            return self._load(context)
        heading = f"{context.asset_key.to_user_string()} was not loaded."
        with explaining_mistakes(heading, self._settings_key):
            return self._load(context)

    def _load(self, context: dg.InputContext) -> FilterResult | ReleasedModel:
        """Ask the ledger again, because Dagster's blocking checks hold only within one run."""
        workspace, asset = self._workspace, context.asset_key.path[-1]
        if asset not in _LOADERS:
            raise InputError(
                f"{asset} cannot be an asset's argument; only {', '.join(_LOADERS)} can. "
                "To run after it, name it in `deps`."
            )
        key = _partition_to_load(context, workspace)
        take_in(Config.read(), workspace)
        with workspace.dataset_lock(key).held("a run of this dataset"):
            return _LOADERS[asset](workspace.datasets.get(key), workspace)


def _partition_to_load(context: dg.InputContext, workspace: Workspace) -> str:
    """Choose the input's one partition, or else the run's, or else the only one that has data."""
    keys = set(context.asset_partition_keys if context.has_asset_partitions else ())
    if len(keys) == 1:
        return keys.pop()
    if context.has_partition_key and context.partition_key in keys:
        return context.partition_key
    read = workspace.ledger.partitions_with(Source.asset)
    if not (choices := sorted(read & keys if keys else read)):
        raise InputError(f"No dataset has been filtered in {workspace.home}.")
    if len(choices) > 1:
        raise InputError(
            f"{context.asset_key.to_user_string()} could be any of {', '.join(choices)}: "
            "partition your asset by DATASETS, or give its AssetIn a "
            "SpecificPartitionsPartitionMapping."
        )
    return choices[0]
