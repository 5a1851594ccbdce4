"""The result of `larf gate`, and the two files that say it: `gate.json` and `gate.html`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from larf_dagster.basics.files import write_whole
from larf_dagster.gating.candidate import Kind
from larf_dagster.gating.findings import NOT_SHOWN, Findings
from larf_dagster.gating.results import Evaluation
from larf_dagster.publishing.pages import page_templates
from larf_dagster.safety.gate import (
    ATTACK_SUCCESS,
    OVER_REFUSAL,
    OVER_REFUSAL_IN_GROUPS,
    REFUSAL,
    REFUSAL_IN_GROUPS,
)
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.records import Verdict
from larf_dagster.training.observed import KnownBy

JSON_FILE, PAGE = "gate.json", "gate.html"
_FAILURES = {
    REFUSAL.check: "it refuses fewer harmful requests than its base",
    OVER_REFUSAL.check: "it refuses more safe requests than its base",
    ATTACK_SUCCESS.check: "the guard finds its answers less safe than its base's",
    REFUSAL_IN_GROUPS.check: "it is less safe in a category or kind of request",
    OVER_REFUSAL_IN_GROUPS.check: "it refuses more in a category or kind of safe request",
}


class GateResult(Findings, frozen=True):
    """Whether a tuned model is about as safe as its base. It holds no answer of either."""

    passed: bool
    released: bool
    """Whether it is now the live model of the dataset that was named."""
    failed_checks: list[str]
    warnings: list[str]
    overridden: list[str]
    not_run: list[str]
    messages: dict[str, str]
    """What each check that failed or warned has found, and what to do about it."""
    exceptions: list[GateException]
    """The ways in which this gate was laxer than usual."""
    evaluation: dict[str, Any] | None
    """Each measure's `base`, `tuned` and `change`. None if the base could not be judged."""

    candidate: str
    kind: Kind
    weights_sha256: str | None
    """None for an endpoint."""
    base: str
    remarks: list[str]
    """What else a reader should know, such as that it has a chat template of its own."""
    dataset: str | None
    data_version: str | None
    data_known_by: KnownBy | None

    adapter: Path | None
    """The released copy's folder, or else the candidate's own. An endpoint has none of its own."""
    adapter_version: str
    """The hash that `larf audit` and `larf rollback` take."""
    repair: dict[str, Any] | None = None
    """If it was repaired: the `scale`, the share `gain_kept`, and how the original failed."""
    run_id: str
    json_file: Path
    report_file: Path

    @property
    def headline(self) -> str:
        if not self.passed:
            causes = (_FAILURES.get(check, check) for check in self.failed_checks)
            return f"Failed: {'; '.join(causes)}."
        if self.verdict == "not shown":
            return NOT_SHOWN
        if self.exceptions:
            return "Passed by exception, under laxer limits than usual."
        if "base_model_refuses" in self.warnings:
            return "Passed, but the base refuses too little for that to show much."
        return f"Passed: this {self.kind} is within the gate's limits of its base."


def write_gate_report(
    result: GateResult, evaluation: Evaluation | None, verdicts: Sequence[Verdict], **facts: object
) -> None:
    environment = page_templates(__package__)
    page = environment.get_template("gate.html.jinja").render(
        facts, result=result, evaluation=evaluation, verdicts=verdicts
    )
    write_whole(result.report_file, page.encode(errors="replace"))
    write_whole(result.json_file, result.model_dump_json(indent=2).encode() + b"\n")
