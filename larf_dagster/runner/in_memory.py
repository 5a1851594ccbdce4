"""Store a `datasets.Dataset` or a pandas frame as a file, which `larf audit forget` can erase."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from larf_dagster.audit.inventory import take_inventory
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import remove
from larf_dagster.publishing.filter_result import FilterResult
from larf_dagster.store.artifacts import Artifact, Artifacts
from larf_dagster.store.tables import Table
from larf_dagster.store.workspace import Workspace

if TYPE_CHECKING:
    from datasets import Dataset


def default_name(data: "Dataset | pd.DataFrame") -> str:
    own = None if isinstance(data, pd.DataFrame) else data.info.dataset_name
    return f"{own or 'dataset'}-in-memory"


@contextmanager
def stored(data: object, workspace: Workspace) -> Iterator[str]:
    """Yield the path of a copy of the rows."""
    save = _save_frame if isinstance(data, pd.DataFrame) else _save_dataset
    workspace.database.require_readable()
    file = save(data, workspace.artifacts)
    try:
        yield str(workspace.artifacts.path(file))
    finally:
        held = take_inventory(workspace).get(file)
        if held is None or held.removed_as:  # it has a barred row, or was never read
            remove(workspace.artifacts.path(file))


def with_kept_rows(result: FilterResult, data: "Dataset | pd.DataFrame") -> FilterResult:
    kept = np.flatnonzero(Table(result.scores_file).equals("status", "kept"))
    if isinstance(data, pd.DataFrame):
        return replace(result, kept_frame=data.iloc[kept])
    return replace(result, kept_dataset=data.select(kept, keep_in_memory=True))


def _save_dataset(data: object, artifacts: Artifacts) -> Artifact:
    from datasets import Dataset

    if not isinstance(data, Dataset):
        raise InputError(
            f"Give a path, a pandas frame or one datasets.Dataset, not a {type(data).__name__}: "
            "pick a split, or use Dataset.from_list."
        )
    # A transform would give the trainer other rows than the ones that were scored.
    if data.format["type"] == "custom":
        raise InputError("The dataset has a transform, which would not be scored: use `map`.")
    table, schema = data.with_format("arrow"), data.features.arrow_schema
    batches = (
        b for part in table.iter(1000) for b in part.cast(schema).combine_chunks().to_batches()
    )
    return artifacts.save_table(schema, batches)


def _save_frame(frame: pd.DataFrame, artifacts: Artifacts) -> Artifact:
    """Write JSON Lines. Arrow would refuse a column of mixed types, or change values to fit one."""
    if frame.empty:
        raise InputError("The frame is empty: it holds no records.")
    names = list(map(str, frame.columns))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The frame has several columns named {repeated[0]!r}: rename them.")
    return artifacts.save(".jsonl", partial(_write_lines, frame, names))


def _write_lines(frame: pd.DataFrame, names: list[str], target: Path) -> None:
    # A lone surrogate becomes JSON's own escape, so that it spoils only its row.
    with target.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row, cells in enumerate(frame.itertuples(index=False, name=None)):
            record = {n: None if _is_missing(c) else c for n, c in zip(names, cells, strict=True)}
            try:
                file.write(json.dumps(record, ensure_ascii=False, default=_as_json) + "\n")
            except (TypeError, ValueError) as error:
                raise InputError(f"Row {row} of the frame cannot be stored: {error}.") from error


def _is_missing(value: object) -> bool:
    return bool(pd.api.types.is_scalar(value) and pd.isna(value))


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        raise TypeError("it holds bytes, so decode that column or drop it")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if _is_missing(value):
        return None
    return value.isoformat() if isinstance(value, date | time) else str(value)
