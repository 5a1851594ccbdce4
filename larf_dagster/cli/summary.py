"""The short summaries that people read. Plain text: names and paths are never taken as markup."""

from collections.abc import Iterator
from pathlib import Path

from larf_dagster.cli.outcome import Outcome
from larf_dagster.pipeline.results import LayerSensitivity, Samples, SensitiveLayer
from larf_dagster.settings import DEFAULT_MODEL

_BAR_WIDTH = 30


def run_summary(outcome: Outcome) -> Iterator[str]:
    report = outcome.run_report()
    if not outcome.passed:
        yield _line("rows", "{rows:,}, {invalid:,} invalid; stopped by a check".format(**report))
    else:
        counts = "{rows:,} = {kept:,} kept + {removed:,} removed + {invalid:,} invalid"
        yield _line("rows", counts.format(**report))
        yield _line("scoring", "{scored:,} computed, {reused:,} reused".format(**report))
        threshold = report["threshold"]
        yield _line("threshold", "none" if threshold is None else str(threshold))
    yield from _model_lines(outcome)
    for stem, path in outcome.files.items():
        yield _line(stem, str(path))
    yield from _default_model_note(outcome)


def scan_summary(outcome: Outcome) -> Iterator[str]:
    sensitivity = outcome.result("layer_sensitivity", LayerSensitivity)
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
        yield _line("refused", f"{scan.refused} of {scan.probes} probes, unscaled")
    yield from _model_lines(outcome)
    yield from _default_model_note(outcome)


def problems(outcome: Outcome, source: Path | None = None) -> Iterator[str]:
    if samples := outcome.result("samples", Samples):
        for problem in samples.first_problems:
            yield f"Invalid: {source}, {problem}."
        if more := samples.rows - samples.valid - len(samples.first_problems):
            yield f"Invalid: {more:,} more {'row' if more == 1 else 'rows'}."
    for verdict in outcome.failures:
        yield f"{'Failed' if verdict.blocking else 'Warning'} ({verdict.check}): {verdict.message}"


def _model_lines(outcome: Outcome) -> Iterator[str]:
    model = outcome.model
    revision = f" at {model.files.revision[:8]}" if model.files.revision else ""
    yield _line("model", f"{model.files.name}{revision}, {model.dtype} on {model.device}")
    if layer := outcome.result("sensitive_layer", SensitiveLayer):
        origin = "found by the scan" if layer.scanned else "as given"
        yield _line("layer", f"{layer.layer} (of 0 to {model.depth - 1}), {origin}")


def _default_model_note(outcome: Outcome) -> Iterator[str]:
    if outcome.model.files.name == DEFAULT_MODEL:
        yield ""
        yield "This is the default model. Score with the one that you will fine-tune: --model NAME."


def _line(label: str, text: str) -> str:
    return f"{label:<11}{text}"
