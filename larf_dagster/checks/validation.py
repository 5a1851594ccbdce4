"""Run a suite through Great Expectations."""

from collections.abc import Sequence
from dataclasses import asdict

from larf_dagster.basics.hashing import hash_value
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.checks.worker import WORKER
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.records import Verdict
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
    keys = {check.name: verdict_key(check, result, settings) for check in suite.checks}
    expected = {check.name: check.expect(result, settings) for check in suite.checks}
    found = {name: known.get(key, ()) for name, key in keys.items()}
    if pending := {name: expected[name] for name in keys if expected[name] and not found[name]}:
        found |= WORKER.measure(suite.columns(result, artifacts), pending)

    def judge(check: Check[R]) -> Verdict:
        key, findings = keys[check.name], found[check.name]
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
