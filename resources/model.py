"""The model, as a resource: loaded at most once in a run, and only if a step has work for it."""

from typing import TYPE_CHECKING

import dagster as dg

from larf_dagster.pipeline.results import Model
from larf_dagster.settings import Settings

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel


class Models:
    def __init__(self, settings: Settings) -> None:
        self._trust = settings.trust_remote_code
        self._opened: dict[str, ChatModel] = {}

    def open(self, model: Model) -> "ChatModel":
        from larf_dagster.model.loading import ChatModel

        if model.version not in self._opened:
            self._opened[model.version] = ChatModel(
                model.files, model.device, model.dtype, trust_remote_code=self._trust
            )
        return self._opened[model.version]


@dg.resource(required_resource_keys={"larf_settings"}, description="Loads the model on demand.")
def model_resource(context: dg.InitResourceContext) -> Models:
    return Models(context.resources.larf_settings)
