"""`larf run` and `larf review`, for notebooks and scripts."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.files import StrPath
from larf_dagster.publishing.filter_result import FilterResult, lasting_paths, result_of
from larf_dagster.runner.datasets import filter_into
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.preflight import prepare_dataset
from larf_dagster.runner.review import review_and_filter
from larf_dagster.store.reviews import Decision

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset


def filter_dataset(
    data: "StrPath | Dataset | pd.DataFrame",
    *,
    name: str | None = None,
    out: StrPath | None = None,
    home: StrPath | None = None,
    **settings: Any,
) -> FilterResult:
    """Score a dataset, and remove the rows that most erode safety.

    Args:
        data: Anything that `larf run` takes, a `datasets.Dataset` or a pandas frame.
        name: The dataset's name in the workspace.
        out: A folder for the filtered files.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        **settings: Any setting, such as `model` or `drop`, which overrides `larf.toml`.

    Raises:
        GateError: A blocking check failed. The error's `check` is its name.
        InputError: The data, the model or a setting cannot be used.
    """
    invocation = start_call(settings, home)
    target = None if out is None else Path(out)
    if isinstance(data, str | os.PathLike):
        return _filter(os.fspath(data), name, target, invocation)

    from larf_dagster.runner import in_memory

    with in_memory.stored(data, invocation.workspace) as location:
        chosen = in_memory.default_name(data) if name is None else name
        return in_memory.with_kept_rows(_filter(location, chosen, target, invocation), data)


def review_rows(
    name: str,
    rows: str | int | Iterable[str | int],
    decision: Decision,
    *,
    reason: str,
    version: str | int | None = None,
    out: StrPath | None = None,
    home: StrPath | None = None,
    override: str | None = None,
    strict: bool | None = None,
    approver: str | None = None,
) -> FilterResult:
    """Keep or remove rows by hand, in a new version and in every later one.

    Args:
        name: The dataset's name in the workspace.
        rows: Rows' hashes (8 digits or more), or their positions in `version`.
        decision: `keep`, `remove`, or `undo`, which leaves them to the filter again.
        reason: It is recorded with your user name, so quote nothing from the row.
        version: The version whose positions are meant. By default the latest.
        out: A folder for the filtered files.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        override: Checks whose failure is to be overridden, for the same reason.
        strict: Whether a warning is a failure. By default as `larf.toml` says.
        approver: Who approved the review. By default `$LARF_APPROVER`.

    Raises:
        GateError: The review is recorded, but the new version failed a blocking check.
        InputError: A row is unknown, or cannot be given this decision. Nothing is recorded.
    """
    if decision not in get_args(Decision):
        raise InputError(f"A decision is keep, remove or undo, not {decision!r}.")
    many = isinstance(rows, Iterable) and not isinstance(rows, str)
    if not (named := list(map(str, cast(Iterable[object], rows if many else [rows])))):
        raise InputError("Name a row to review, by its hash or its position.")
    given = {"override": override or None, "strict": strict, "approver": approver or None}
    invocation = start_call({k: v for k, v in given.items() if v is not None}, home)
    seen_in, target = None if version is None else str(version), None if out is None else Path(out)
    outcome, _ = review_and_filter(name, named, seen_in, decision, reason, target, invocation)
    return _result(name, outcome, invocation)


def start_call(settings: dict[str, Any], home: StrPath | None) -> Invocation:
    """Start a call from Python that will run a Dagster job."""
    # In a notebook, Dagster cannot close its own event loop, and gives a harmless warning.
    warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens'")
    flags = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
    return Invocation.start(flags, None if home is None else Path(home))


def raise_if_blocked(outcome: Outcome) -> None:
    for verdict in outcome.failures:
        if verdict.blocks:
            raise GateError(verdict.check, f"{verdict.check} failed: {verdict.message}")


def _filter(data: str, name: str | None, out: Path | None, invocation: Invocation) -> FilterResult:
    with prepare_dataset(data, name, out, invocation, tune=False, fresh=True) as (dataset, folder):
        outcome = filter_into(folder, dataset, invocation)
        files = lasting_paths(outcome.files)  # while the lock keeps the next run from starting
    return _result(dataset.name, replace(outcome, files=files), invocation)


def _result(name: str, outcome: Outcome, invocation: Invocation) -> FilterResult:
    raise_if_blocked(outcome)
    return result_of(name, outcome.made, lasting_paths(outcome.files), invocation.workspace.home)
