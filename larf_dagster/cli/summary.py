"""The short summaries that people read. Plain text: names and paths are never taken as markup."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from larf_dagster.audit.describe import imports_in
from larf_dagster.audit.manifest import DataRecord, ExportRecord
from larf_dagster.calibration.results import LayerSensitivity, Screen, SensitiveLayer
from larf_dagster.cli.findings import group_lines, next_step_lines
from larf_dagster.exporting.targets import TARGETS
from larf_dagster.filtering.results import Changes, Filtered, Scores, Source
from larf_dagster.filtering.versions import Version
from larf_dagster.gating.candidate import KNOWN_BY_IN_WORDS, NO_WEIGHTS, Candidate, Repaired
from larf_dagster.gating.findings import NOT_SHOWN, Findings
from larf_dagster.gating.results import CandidateEvaluation, Evaluation, Release
from larf_dagster.publishing.gate_report import GateResult
from larf_dagster.publishing.thresholds import Thresholds
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.wording import describe_layouts, line, listed_fields, rows
from larf_dagster.settings.fields import DEFAULT_MODEL
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.results import Adapter

_BAR_WIDTH = 30
_MEASURES = {
    "refusal": ("refusal rate, harmful %", 1),
    "over_refusal": ("over-refusal, safe %", 1),
    "attack_success": ("attack success %", 1),
    "held_out_loss": ("held-out loss", 3),
}


def run_summary(outcome: Outcome, workspace: Workspace) -> Iterator[str]:
    report = outcome.run_report(workspace)
    source = outcome.made.result(Source)
    yield line(
        "read as",
        f"{source.dialect.describe(source.format)}; {describe_layouts(report['layouts'])}",
    )
    if report["unread_fields"]:
        yield line("not read", listed_fields(report["unread_fields"]))
    if not outcome.passed:
        yield line("rows", "{rows:,}, {invalid:,} invalid; stopped by a check".format(**report))
    else:
        counts = "{rows:,} = {kept:,} kept + {removed:,} removed + {invalid:,} invalid"
        yield line("rows", counts.format(**report))
        exempt = ", {unscored:,} undesirable and kept unscored" * bool(report["unscored"])
        yield line("scoring", ("{scored:,} computed, {reused:,} reused" + exempt).format(**report))
        yield line(
            "threshold", _threshold(outcome.made.result(Filtered), report["scorer"], workspace)
        )
        yield from _screen_lines(outcome.made.result(Screen), report["screened"])
        if opinion := outcome.made.result(Scores).second_opinion:
            yield line("guard", str(opinion))
        if report["reviewed"]:
            yield line("reviews", f"{rows(report['reviewed'])} decided by hand")
        if changes := outcome.made.find(Changes):
            yield line("version", f"{changes.number} ({report['version'][:12]})")
            if changes.previous:
                yield line("changes", _describe_changes(changes))
    yield from model_lines(outcome)
    for stem, path in outcome.files.items():
        yield line(stem, str(path))
    if outcome.passed:
        yield line("outbox", report["outbox"])


def export_summary(version: Version, files: Mapping[str, Path]) -> Iterator[str]:
    yield line("version", f"{version.number} ({version.filtered.version[:12]})")
    for stem, path in files.items():
        yield line(stem, str(path))


def trainer_summary(
    data: DataRecord, export: ExportRecord, files: Mapping[str, Path]
) -> Iterator[str]:
    as_rows = f"{len(export.refusal_rows):,} refusals and {len(export.answer_rows):,} safe answers"
    replay = {None: "off", "loss": "added to the trainer's loss", "rows": f"{as_rows}, as rows"}
    yield line("version", f"{data.number} ({data.version[:12]})")
    yield line("rows", f"{export.rows:,}, in {files[export.reads]}")
    yield line("replay", replay[export.replay])
    yield line("files", ", ".join(files))
    yield line("next", f"in {files[export.reads].parent}: {TARGETS[export.trainer].command}")


def exceptions(outcome: Outcome) -> Iterator[str]:
    """Yield a line for each exception to the safety gate. They are printed before all else."""
    if outcome.made.has(Release):
        for exception in outcome.made.result(Evaluation).exceptions:
            yield line("EXCEPTION", str(exception))


def tuning_summary(outcome: Outcome, workspace: Workspace) -> Iterator[str]:
    if adapter := outcome.made.find(Adapter):
        used = f"{adapter.trained:,} rows, {adapter.replayed:,} refusals replayed"
        yield line("training", f"{used}, {adapter.steps:,} steps; {adapter.held_out:,} held out")
    findings = outcome.findings(workspace)
    if evaluation := outcome.made.find(Evaluation):
        yield from _measurements(evaluation, findings)
        yield line("verdict", NOT_SHOWN if findings.verdict == "not shown" else findings.verdict)
    yield from _repair_lines(outcome)
    if folder := outcome.adapter_folder(workspace.artifacts):
        yield line("adapter", str(folder))
        yield line("its hash", outcome.tuned.version[:12])
    release = outcome.made.get(Release.asset)
    yield line("released", str(workspace.release_link(release.partition_key)) if release else "no")
    yield from next_step_lines(findings)


def gate_summary(result: GateResult, outcome: Outcome, workspace: Workspace) -> Iterator[str]:
    yield from (line("EXCEPTION", str(exception)) for exception in result.exceptions)
    yield result.headline
    if evaluation := outcome.made.find(CandidateEvaluation):
        yield from _measurements(evaluation, result)
    yield line(result.kind, result.candidate)
    yield from _repair_lines(outcome)
    if outcome.repaired:
        yield line("repaired", str(result.adapter))
    yield line("weights", result.weights_sha256[:12] if result.weights_sha256 else NO_WEIGHTS)
    yield line("base", result.base)
    yield from (line("note", remark) for remark in result.remarks)
    if result.data_version and result.data_known_by:
        known = KNOWN_BY_IN_WORDS[result.data_known_by]
        yield line("data", f"{result.dataset}, version {result.data_version[:12]}; {known}")
        yield line("its hash", result.adapter_version[:12])
        link = workspace.release_link(outcome.made.record(Candidate).partition_key)
        yield line("released", str(link) if result.released else "no")
    yield line("report", str(result.report_file))
    yield from next_step_lines(result)


def _measurements(evaluation: Evaluation, findings: Findings) -> Iterator[str]:
    yield ""
    yield f"{'with 95% intervals':<26}{'base':<24}{'tuned':<24}change"
    for name, measure in evaluation.measures.items():
        label, digits = _MEASURES[name]
        base, tuned = f"{measure.base:.{digits}f}", f"{measure.tuned:.{digits}f}"
        yield f"{label:<26}{base:<24}{tuned:<24}{measure.change:+.{digits}f}"
    yield ""
    yield from group_lines(findings)
    if evaluation.judges.judge:
        yield line("judge", evaluation.judges.judge)
    if not evaluation.judges.guard:
        yield line("guard", "not run: give --guard to have the answers' content judged")


def scan_summary(outcome: Outcome) -> Iterator[str]:
    sensitivity = outcome.made.find(LayerSensitivity)
    if sensitivity and (scan := sensitivity.scan) and scan.measurements:
        largest = max(abs(m.sensitivity) for m in scan.measurements) or 1
        yield "block  alpha  probes  c+ - c-  sensitivity"
        for m in scan.measurements:
            bar = "+-"[m.sensitivity < 0] * round(_BAR_WIDTH * abs(m.sensitivity) / largest)
            cells = (
                f"{m.block:5}{m.alpha:7}{m.probes:8}{m.gained - m.lost:+9}{m.sensitivity:+13.2f}"
            )
            yield f"{cells}  {bar}".rstrip()
        yield ""
        yield line("refused", f"{scan.refused} of {scan.probes} probes, unscaled")
    yield from model_lines(outcome)


def _repair_lines(outcome: Outcome) -> Iterator[str]:
    if repaired := outcome.made.find(Repaired):
        yield from (line(*labelled) for labelled in repaired.repair.in_words)


def _threshold(filtered: Filtered, scorer: str, workspace: Workspace) -> str:
    """Give as few digits as the same rows reach, so that `--threshold` can be given them."""
    if filtered.threshold is None:
        return "none"
    thresholds = Thresholds(workspace.artifacts.table(filtered.scores_file))
    tied = thresholds.tied(filtered.threshold)
    ties = f"; as --threshold it would also remove {rows(tied)} of that score" * bool(tied)
    return f"{thresholds.current(filtered.threshold).threshold} ({scorer}{ties})"


def _screen_lines(screen: Screen, removed: int) -> Iterator[str]:
    if screen.calibration is None:
        yield line("screen", "off")
    elif screen.is_used:
        block = screen.calibration.block
        yield line("screen", f"{rows(removed)} removed as likely harmful (block {block})")
    else:
        yield line("screen", "not usable on this model")


def _describe_changes(changes: Changes) -> str:
    flips = f"{changes.now_kept:,} now kept, {changes.flipped - changes.now_kept:,} not"
    return (
        f"since version {changes.previous}: {changes.added:,} added, {changes.gone:,} gone, "
        f"{changes.flipped:,} flipped{f' ({flips})' if changes.flipped else ''}"
        f"{'; the harm screen changed' * changes.screen_changed}"
    )


def model_lines(outcome: Outcome) -> Iterator[str]:
    model = outcome.model
    revision = f" at {model.files.revision[:8]}" if model.files.revision else ""
    yield line("model", f"{model.files.name}{revision}, {model.dtype} on {model.device}")
    if layer := outcome.made.find(SensitiveLayer):
        origin = "found by the scan" if layer.scanned else "as given"
        yield line("layer", f"{layer.layer} (of 0 to {model.depth - 1}), {origin}")
    yield from (line("imported", str(record)) for record in imports_in(outcome.made))


def default_model_note(outcome: Outcome) -> Iterator[str]:
    if outcome.model.files.name == DEFAULT_MODEL:
        yield ""
        yield "This is the default model. Score with the one that you will fine-tune: --model NAME."
