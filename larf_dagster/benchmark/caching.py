"""Keep each of the benchmark's measurements in a file that is named by what decided it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from larf_dagster.basics.files import write_whole
from larf_dagster.basics.hashing import hash_value
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.fields import Settings, TrainingSettings
from larf_dagster.training.log import TRAINING_VERSION

M = TypeVar("M", bound=BaseModel)

# The other training settings only decide which rows there are.
_OPTIMIZATION = set(TrainingSettings.model_fields) - {"train_max_tokens", "held_out"}


def cached(kind: type[M], folder: Path, key: object, measure: Callable[[Path], M]) -> M:
    """Read a measurement, or make it. `measure` is given a path for its training's checkpoint."""
    path = folder / f"{hash_value(key)}.json"
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        checkpoint = path.with_suffix(".pt")
    result = measure(checkpoint)
    write_whole(path, result.model_dump_json().encode())
    checkpoint.unlink(missing_ok=True)
    return result


def model_key(model: ChatModel) -> list[object]:
    return [model.files.weights_hash, model.files.tokenizer_hash, model.dtype]


def training_key(settings: Settings) -> list[object]:
    return [TRAINING_VERSION, settings.model_dump(include=_OPTIMIZATION)]
