"""Run a suite through Great Expectations."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from larf_dagster.basics.hashing import hash_value
from larf_dagster.checks.expectations import Expectation
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.records import Finding, Verdict
from larf_dagster.store.results import R


def validate(
    suite: Suite[R],
    result: R,
    settings: Settings,
    artifacts: Artifacts,
    earlier: Sequence[Verdict] = (),
) -> tuple[Verdict, ...]:
    """Run each check, reusing earlier findings if the content and the limits are unchanged."""
    known = {verdict.key: verdict.findings for verdict in earlier}
    batch = cache(lambda: _as_batch(suite.columns(result, artifacts)))

    def judge(check: Check[R]) -> Verdict:
        expectations = check.expect(result, settings)
        key = verdict_key(check, result, settings)
        findings = known.get(key, ())
        if expectations and not findings:
            findings = _run(batch(), check.name, expectations)
        failed = [finding for finding in findings if not finding.passed]
        measured = "; ".join(finding.describe(check.unit) for finding in failed or findings)
        message = measured or f"not run: it needs {check.needs}"
        if failed:
            parts = (f"{measured}.", check.locate(result, artifacts), check.explain(result))
            message = " ".join(filter(None, parts))
        return Verdict(
            check=check.name,
            key=key,
            blocking=check.blocking,
            passed=not failed,
            findings=findings,
            message=message,
        )

    return tuple(map(judge, suite.checks))


def verdict_key(check: Check[R], result: R, settings: Settings) -> str:
    expectations = check.expect(result, settings)
    return hash_value([result.version, check.name, list(map(asdict, expectations))])


def _as_batch(columns: dict[str, Any]) -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    import great_expectations as gx
    import pandas as pd
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("larf").add_dataframe_asset("result")
    definition = asset.add_batch_definition_whole_dataframe("whole")
    return definition.get_batch({"dataframe": pd.DataFrame(columns)})


def _run(batch: Any, name: str, expectations: Sequence[Expectation]) -> tuple[Finding, ...]:
    from great_expectations import ExpectationSuite
    from great_expectations.expectations.registry import get_expectation_impl

    members = [
        get_expectation_impl(e.type)(**e.arguments, meta={"measure": e.measure})
        for e in expectations
    ]
    # Great Expectations may return the results in a different order.
    results = batch.validate(ExpectationSuite(name, members)).results
    outcomes = {outcome.expectation_config.meta["measure"]: outcome for outcome in results}
    return tuple(_finding(e, outcomes[e.measure]) for e in expectations)


def _finding(expectation: Expectation, outcome: Any) -> Finding:
    observed = outcome.result.get("observed_value", outcome.result.get("unexpected_count"))
    measured = observed is not None and math.isfinite(observed)
    return Finding(
        measure=expectation.measure,
        observed=observed if measured else None,
        limit=expectation.limit,
        # Great Expectations lets some expectations pass when there was nothing to measure.
        passed=measured and bool(outcome.success),
    )
