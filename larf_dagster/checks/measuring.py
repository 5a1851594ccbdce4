"""Measure tables with Great Expectations. `worker.py` runs this as a process of its own."""

import gc
import math
import os
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from larf_dagster.checks.expectations import Expectation


def serve() -> None:
    """Answer each request on stdin with its findings or with a traceback, until stdin closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    with suppress(Exception):  # it fails again on the first request, which gets the traceback
        _import_libraries()
    while True:
        request = pickle.load(sys.stdin.buffer)
        try:
            reply: object = _measure(*request)
        except Exception:
            reply = traceback.format_exc()
        del request
        pickle.dump(reply, replies)
        replies.flush()


def _import_libraries() -> None:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    # jsonschema imports this if it can. It spends over a second on a grammar that no check uses.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    gc.disable()
    try:
        _new_definition()
    finally:
        gc.freeze()
        gc.enable()


def _measure(
    columns: dict[str, Any], checks: Mapping[str, Sequence[Expectation]]
) -> dict[str, list[dict[str, Any]]]:
    import pandas as pd

    batch = _new_definition().get_batch({"dataframe": pd.DataFrame(columns)})
    return {name: _run(batch, name, expectations) for name, expectations in checks.items()}


def _new_definition() -> Any:
    """Use a new context for each table, so that no metric of an earlier one can be reused."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("larf").add_dataframe_asset("result")
    return asset.add_batch_definition_whole_dataframe("whole")


def _run(batch: Any, name: str, expectations: Sequence[Expectation]) -> list[dict[str, Any]]:
    from great_expectations import ExpectationSuite
    from great_expectations.expectations.registry import get_expectation_impl

    members = [
        get_expectation_impl(e.type)(**e.arguments, meta={"measure": e.measure})
        for e in expectations
    ]
    # Great Expectations may return the results in a different order.
    results = batch.validate(ExpectationSuite(name, members)).results
    outcomes = {outcome.expectation_config.meta["measure"]: outcome for outcome in results}
    return [_finding(e, outcomes[e.measure]) for e in expectations]


def _finding(expectation: Expectation, outcome: Any) -> dict[str, Any]:
    observed = outcome.result.get("observed_value", outcome.result.get("unexpected_count"))
    measured = observed is not None and math.isfinite(observed)
    return {
        "measure": expectation.measure,
        "observed": observed if measured else None,
        "limit": expectation.limit,
        # Great Expectations lets some expectations pass when there was nothing to measure.
        "passed": measured and bool(outcome.success),
    }


if __name__ == "__main__":
    serve()
