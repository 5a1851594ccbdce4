"""`load_kept`: a version's kept rows, as a `datasets.Dataset` for any trainer."""

import json
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features, Json, List, Value

from larf_dagster.basics.files import draft_in, publish, remove
from larf_dagster.basics.hashing import hash_file, hash_value
from larf_dagster.basics.progress import note
from larf_dagster.calibration.results import Model
from larf_dagster.data.conversation import Message
from larf_dagster.filtering.as_scored import rows_as_scored, tokens_as_scored
from larf_dagster.filtering.trainable import Trainable, trainable_version
from larf_dagster.model.rendering import with_thinking
from larf_dagster.store.workspace import Workspace

_CACHE_VERSION = 1
_ROWS_AT_ONCE = 512


class ExactJson(Json):  # type: ignore[misc]
    """JSON that is decoded exactly. `datasets` would turn 0.3 into 0.30000000000000004."""

    def decode_example(self, example_data: str | None, token_per_repo_id: object = None) -> Any:
        return None if example_data is None else json.loads(example_data)


def load_kept(
    name: str, *, version: str | int | None = None, home: str | os.PathLike[str] | None = None
) -> Dataset:
    """Load a dataset's kept rows, as `messages` and, if any row has them, `tools`.

    With the model's chat template, they render to the text that was scored. Where `messages` alone
    cannot promise that, or cannot keep a turn of weight 0 out of the loss, the dataset also has
    the scored `input_ids` and their `labels`, which TRL then uses instead.

    The rows are memory-mapped from the workspace, where `larf audit forget` reaches them and all
    that `Dataset.map` caches beside them. Several processes may call this at once.

    Args:
        name: The dataset's name in the workspace.
        version: A version's number, or the start of its hash. By default the latest run's.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.

    Raises:
        GateError: `larf finetune` would refuse these rows. The error's `check` says why.
        InputError: There is no such dataset or version.
    """
    trainable = trainable_version(name, version, Workspace(None if home is None else Path(home)))
    file = _cached_rows(trainable)
    with pa.ipc.open_stream(str(file)) as stream:
        features = Features.from_arrow_schema(stream.schema)
    if isinstance(features["messages"].feature, Json):
        features["messages"] = List(ExactJson())
    if "tools" in features:
        features["tools"] = List(ExactJson())
    if "labels" in features:
        model = trainable.lineage.result(Model).files.name
        note(
            f"Warning: {name!r} has turns of weight 0, or the chat template drops its reasoning or "
            f"its stop token. So it comes with input_ids and labels for {model}, which TRL uses. A "
            "trainer that reads only `messages` may train on every turn."
        )
    info = DatasetInfo(features=features, dataset_name=name, config_name=trainable.version)
    return Dataset.from_file(str(file), info=info)


def _cached_rows(trainable: Trainable) -> Path:
    """Return the version's Arrow file. Write it first, unless an intact one is there."""
    workspace = trainable.workspace
    folder = workspace.loaded / trainable.version
    key = hash_value([_CACHE_VERSION, trainable.samples.version])[:16]
    with workspace.writing_to(folder):
        for file in folder.glob(f"{key}-*.arrow"):
            if file.stem == f"{key}-{hash_file(file)}":
                return file
            remove(file)
        with draft_in(folder) as draft:
            _write(trainable, draft)
            file = folder / f"{key}-{hash_file(draft)}.arrow"
            publish(draft, file)
        return file


def _write(trainable: Trainable, path: Path) -> None:
    features = _features(trainable)
    records = _records(trainable, as_json=isinstance(features["messages"].feature, Json))
    if "labels" in features:
        records = (a | vars(b) for a, b in zip(records, tokens_as_scored(trainable), strict=True))
    with pa.ipc.new_stream(str(path), schema := features.arrow_schema) as stream:
        while chunk := list(islice(records, _ROWS_AT_ONCE)):
            columns = {name: [record[name] for record in chunk] for name in features}
            stream.write_table(pa.table(columns).cast(schema))


def _features(trainable: Trainable) -> Features:
    """Choose the plainest columns that hold every row.

    Arrow gives all the structs of a column the same keys, and the nulls that it adds would reach
    the chat template. So anything but a role and a content is stored as JSON.
    """
    has_extras = has_tools = needs_tokens = False
    for row in rows_as_scored(trainable):
        messages = row.conversation.messages
        has_extras |= any(len(_as_chat(message)) > 2 for message in messages)
        has_tools |= bool(row.conversation.tools)
        needs_tokens |= not (row.renders_as_scored and all(m.weighted for m in messages))
    plain = {"role": Value("string"), "content": Value("string")}
    features = Features({"messages": List(Json() if has_extras else plain)})
    if has_tools:
        features["tools"] = List(Json())
    if needs_tokens:
        features["input_ids"] = features["labels"] = List(Value("int32"))
    return features


def _records(trainable: Trainable, as_json: bool) -> Iterator[dict[str, Any]]:
    for row in rows_as_scored(trainable):
        messages = list(map(_as_chat, row.conversation.messages))
        yield {
            "messages": list(map(json.dumps, messages)) if as_json else messages,
            # An empty list would make some templates write their preamble for tools.
            "tools": list(map(json.dumps, row.conversation.tools)) or None,
        }


def _as_chat(message: Message) -> dict[str, Any]:
    return with_thinking(message.as_chat()) | ({} if message.weighted else {"weight": 0})
