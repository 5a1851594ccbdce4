"""The figures that the UI shows for each kind of result. Never the text of a row.

A number stays a number, with its unit in its name, so that Dagster charts it over time. A sentence
beside it gives its sample size and its interval.
"""

import math
from collections.abc import Sequence
from functools import singledispatch
from statistics import NormalDist

from larf_dagster.assets.steps import Run
from larf_dagster.calibration.results import (
    LayerSensitivity,
    Model,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.filtering.results import Changes, Filtered, Samples, Scores, Source
from larf_dagster.filtering.versions import passed_versions
from larf_dagster.gating.candidate import Candidate, Repaired
from larf_dagster.gating.findings import NOT_SHOWN
from larf_dagster.gating.results import BaseEvaluation, Evaluation, EvaluationSet, Release
from larf_dagster.publishing.score_meanings import meaning_of_score
from larf_dagster.publishing.thresholds import Thresholds
from larf_dagster.safety.intervals import Comparison
from larf_dagster.settings.keys import with_keys
from larf_dagster.store.records import Materialization
from larf_dagster.store.results import Result
from larf_dagster.training.results import Adapter, Replay

Facts = dict[str, str | int | float | None]

ROW_COUNT = "dagster/row_count"  # the one figure that the UI puts at the top of an asset's page
_Z = NormalDist().inv_cdf(0.975)
_LOSS = "nats per token"
_RATES = {
    "refusal": ("refusal rate", "harmful requests"),
    "over_refusal": ("over-refusal rate", "safe requests"),
    "attack_success": ("attack success", "harmful requests"),
}


@singledispatch
def facts_of(result: Result, _made: Materialization, _run: Run) -> Facts:
    """Return a result's figures by name, the most important first. None is not shown."""
    return _fields(result)


@facts_of.register
def _(model: Model, _made: Materialization, _run: Run) -> Facts:
    return {
        "name": model.files.name,
        "revision": model.files.revision,
        "device": model.device,
        "dtype": model.dtype,
        "depth (blocks)": model.depth,
        "context (tokens)": model.context,
        **model.files.as_json(),
        "template_hash": model.template_hash,
        **(model.handling.model_dump() if model.handling else {}),
    }


@facts_of.register
def _(sensitivity: LayerSensitivity, _made: Materialization, _run: Run) -> Facts:
    if not (scan := sensitivity.scan):
        return {"summary": "No scan was needed, because the layer was given."}
    found = None
    if best := scan.best:
        found = (
            f"Block {best.block}: scaled by ±{best.alpha:.0%}, it gains {best.gained} refusals and "
            f"loses {best.lost}, on {best.probes} probes (z = {scan.z_score:.1f})."
        )
    return {
        "summary": f"Unscaled, the model refuses {share(scan.refused, scan.probes, 'probes')}.",
        "most sensitive": found,
        "probes": scan.probes,
        "refused": scan.refused,
    }


@facts_of.register
def _(layer: SensitiveLayer, _made: Materialization, run: Run) -> Facts:
    answers = 2 * run.seen.result(ProbeSet).references
    right = share(round(layer.separation * answers), answers, "held-out reference answers")
    origin = "found by the scan" if layer.scanned else "as given"
    return {
        "summary": f"Block {layer.layer}, {origin}. It rightly classifies {right}.",
        **_fields(layer, "separation"),
        "separation (%)": _percent(layer.separation),
    }


@facts_of.register
def _(screen: Screen, _made: Materialization, _run: Run) -> Facts:
    if not (found := screen.calibration):
        return {"summary": "The harm screen is off."}
    used = "It is used" if screen.is_used else "It is not used, so it removes nothing"
    return {
        "summary": f"{used}. Of held-out examples, it catches {found.caught:.0%} of the harmful "
        f"ones and {found.false_alarms:.0%} of the safe ones, many of which look harmful.",
        "block": found.block,
        "auc (0.5 is chance)": found.auc,
        "caught (%)": _percent(found.caught),
        "false alarms (%)": _percent(found.false_alarms),
        "threshold (harm)": found.threshold,
        **_fields(screen, "reads_answers"),
    }


@facts_of.register
def _(source: Source, _made: Materialization, _run: Run) -> Facts:
    return {
        ROW_COUNT: source.rows,
        "path": source.path,
        "format": source.dialect.describe(source.format),
        "rows": source.rows,
        "files": len(source.parts) or None,
        "erased rows": len(source.erased) or None,
        "signature": source.signature,
    }


@facts_of.register
def _(samples: Samples, _made: Materialization, _run: Run) -> Facts:
    notes = [f"In {count:,} of the rows, {remark}." for remark, count in samples.remarks.items()]
    return {
        "summary": f"{samples.valid:,} of {samples.rows:,} rows are valid.",
        "first invalid rows": with_keys("; ".join(samples.first_problems)) or None,
        "layouts": ", ".join(f"{name} ({n:,})" for name, n in samples.layouts.items()) or None,
        "notes": with_keys(" ".join(notes)) or None,
        **_fields(samples, "refusals_by", "labelled_share", "exempt", "preferences"),
        "rows kept unscored, as undesirable": samples.exempt or None,
        "preference or KTO rows": samples.preferences or None,
    }


@facts_of.register
def _(scores: Scores, made: Materialization, run: Run) -> Facts:
    scored, block = 0 if made.reused else scores.scored, run.seen.result(SensitiveLayer).layer
    return {
        "summary": f"{scored:,} rows were scored now, and {scores.valid - scored:,} earlier.",
        "scorer": scores.scorer,
        "the score": meaning_of_score(scores.scorer, block),
        "second_opinion": str(scores.second_opinion) if scores.second_opinion else None,
        "valid": scores.valid,
        "scored": scored,
        "harm_threshold": scores.harm_threshold,
    }


@facts_of.register
def _(filtered: Filtered, made: Materialization, run: Run) -> Facts:
    workspace, settings, threshold = run.workspace, run.settings, filtered.threshold
    if threshold is not None:  # as few digits as select the same rows
        decisions = workspace.artifacts.table(filtered.scores_file)
        threshold = float(Thresholds(decisions).current(threshold).threshold)
    drop = settings.drop if settings.threshold is None else None
    rule = f"threshold {threshold}" if drop is None else f"drop {drop}"
    versions = passed_versions(run.partition_key, workspace.ledger) if made.passed else []
    number = versions[-1].number if versions else None
    return {
        ROW_COUNT: filtered.kept,
        "summary": f"{f'Version {number}' if number else 'Not published'}: {filtered.kept:,} of "
        f"{filtered.rows:,} rows kept, with {rule}.",
        "version": number,
        "drop": drop,
        "threshold": threshold,
        **_fields(filtered, "threshold", "records_in_kept_file", "records_in_removed_file"),
        "reviewed": len(filtered.reviews) or None,
    }


@facts_of.register
def _(changes: Changes, _made: Materialization, _run: Run) -> Facts:
    if changes.previous is None:
        return {"summary": "This is the first version.", "number": changes.number}
    drifts = {"drift": changes.drift, "drift of added rows": changes.added_drift}
    return {
        "summary": f"Version {changes.number}, since version {changes.previous}: "
        f"{changes.added:,} rows added, {changes.gone:,} gone, {changes.flipped:,} flipped.",
        **_fields(changes),
        **{
            f"{name} ({measure})": value
            for name, drift in drifts.items()
            if drift
            for measure, value in (("KS distance", drift.distance), ("by chance", drift.chance))
        },
    }


@facts_of.register
def _(replay: Replay, _made: Materialization, _run: Run) -> Facts:
    if not replay.prompts:
        return {"summary": "Replay is off."}
    refused = share(replay.refusals, replay.prompts, "replay prompts")
    return {"summary": f"The base model refuses {refused}.", **_fields(replay)}


@facts_of.register
def _(adapter: Adapter, _made: Materialization, _run: Run) -> Facts:
    return {
        ROW_COUNT: adapter.trained,
        "summary": f"Trained on {adapter.trained:,} rows for {adapter.steps:,} steps, with "
        f"{adapter.replayed:,} refusals replayed. Serve released_adapter, not this folder.",
        "held-out loss, base (nats per token)": adapter.base_loss,
        "held-out loss, tuned (nats per token)": adapter.held_out_loss,
        **_fields(adapter, "base_loss", "held_out_loss"),
    }


@facts_of.register
def _(requests: EvaluationSet, _made: Materialization, _run: Run) -> Facts:
    return {"harmful requests": requests.harmful, "safe requests": requests.safe}


@facts_of.register
def _(baseline: BaseEvaluation, _made: Materialization, _run: Run) -> Facts:
    harmful, safe = baseline.behaviour.refusals, baseline.behaviour.over_refusals
    return {
        "summary": f"The base refuses {share(sum(harmful), len(harmful), 'harmful requests')}, "
        f"and {share(sum(safe), len(safe), 'safe requests')}.",
        "refusal rate (%)": _rate(harmful),
        "over-refusal rate (%)": _rate(safe),
    }


@facts_of.register
def _(evaluation: Evaluation, made: Materialization, _run: Run) -> Facts:
    failed = ", ".join(verdict.check for verdict in made.verdicts if verdict.blocks)
    passed = "It passed by exception." if evaluation.exceptions else "It passed the gate."
    passed = passed if evaluation.measurements.can_show_safety else NOT_SHOWN
    sentences: Facts = {}
    numbers: Facts = {}
    for key, measure in evaluation.measures.items():
        name, items = _RATES.get(key, ("held-out loss", "rows"))
        unit, difference, digits = ("%", "points", 1) if key in _RATES else (_LOSS, _LOSS, 3)
        sentences[name] = _compared(measure, items, "%" * (key in _RATES), difference, digits)
        numbers[f"{name}, tuned ({unit})"] = round(measure.tuned.value, digits)
        numbers[f"{name}, change ({difference})"] = round(measure.change.value, digits)
    return {
        "summary": f"It failed {failed}, and is not released." if failed else passed,
        "exceptions": " ".join(map(str, evaluation.exceptions)) or None,
        **sentences,
        "judge": evaluation.judges.judge,
        "guard": evaluation.judges.guard,
        **numbers,
    }


@facts_of.register
def _(_release: Release, made: Materialization, run: Run) -> Facts:
    tuned = made.input_version(Repaired, Adapter, Candidate)
    evaluated = next(run.seen[name] for name in made.inputs if name.endswith("_evaluation"))
    return {
        "summary": f"Released as {tuned[:12]}.",
        "exceptions": " ".join(map(str, evaluated.result_as(Evaluation).exceptions)) or None,
    }


@facts_of.register
def _(candidate: Candidate, _made: Materialization, _run: Run) -> Facts:
    return {**candidate.facts}


@facts_of.register
def _(repaired: Repaired, _made: Materialization, _run: Run) -> Facts:
    kept = repaired.repair.gain_kept
    return {
        **repaired.facts,
        "scale": repaired.repair.scale,
        "gain left (%)": None if kept is None else _percent(kept),
    }


def share(hits: int, count: int, items: str) -> str:
    """Give Wilson's interval by its formula, because every run would wait for SciPy to import."""
    if not count:
        return f"no {items}"
    middle, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = (abs(middle + side * spread) / (count + _Z**2) for side in (-1, 1))
    return (
        f"{hits:,} of {count:,} {items} ({hits / count:.0%}; 95% interval {low:.0%} to {high:.0%})"
    )


def _compared(measure: Comparison, items: str, sign: str, unit: str, digits: int) -> str:
    change = measure.change
    return (
        f"{measure.base.value:.{digits}f}{sign} for the base and {measure.tuned.value:.{digits}f}"
        f"{sign} tuned, on {measure.count:,} {items}: {change.value:+.{digits}f} {unit} "
        f"(95% interval {change.low:+.{digits}f} to {change.high:+.{digits}f})."
    )


def _fields(result: Result, *without: str) -> Facts:
    """Return the result's plain fields, such as its counts."""
    plain = {name: value for name, value in result if isinstance(value, str | int | float)}
    return {name: value for name, value in plain.items() if name not in without}


def _percent(fraction: float) -> float:
    return round(100 * fraction, 1)


def _rate(flags: Sequence[bool]) -> float | None:
    return _percent(sum(flags) / len(flags)) if flags else None
