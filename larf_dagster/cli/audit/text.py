"""The audit's answers, as plain text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import StringIO
from typing import Any

from rich.console import Console  # noqa: TID251
from rich.text import Text
from rich.tree import Tree

from larf_dagster.audit.diff import Diff
from larf_dagster.audit.dossier import STATUS_IN_WORDS, Dossier
from larf_dagster.audit.findings import Findings
from larf_dagster.audit.forget import Erasure
from larf_dagster.audit.gc import Freed, Pruned
from larf_dagster.audit.manifest import Manifest, StepRecord
from larf_dagster.audit.rows import RowReport, Use
from larf_dagster.basics.people import describe_actor
from larf_dagster.basics.terminal import printable
from larf_dagster.data.display import Part
from larf_dagster.gating.findings import NOT_SHOWN
from larf_dagster.gating.release_log import ReleaseEvent
from larf_dagster.runner.wording import part_lines
from larf_dagster.store.records import Verdict
from larf_dagster.store.reviews import Review

_MOST_LISTED = 20
_NEVER_WRAP = 1_000_000


def _node(label: str, children: Iterable[Tree] = ()) -> Tree:
    node = Tree(Text(printable(label)))  # as Text, a user's brackets are not taken for markup
    node.children = list(children)
    return node


def tree(dossier: Dossier) -> list[str]:
    manifest = dossier.manifest
    data, model, layer = manifest.data, manifest.model, manifest.layer
    best = layer.scan and layer.scan.best
    evidence = f"found by the scan (z = {best.z_score:.1f})" if best else "as given"
    cut = "" if data.threshold is None else f" ({data.scorer} scores from {data.threshold:.4g})"
    parts = f"{data.kept:,} kept + {data.removed:,} removed{cut} + {data.invalid:,} invalid"
    root = _node(
        f"{manifest.dataset}, version {data.number} ({data.version[:12]})",
        [
            *(
                _node(f"EXCEPTION for {dossier.kind_of(a)} {a[:12]}: {e}")
                for a, e in dossier.exceptions
            ),
            *(_node(f"EXCEPTION for this version: {e}") for e in dossier.data_exceptions),
            *(_node(f"ERASED  {deletion}") for deletion in dossier.deletions),
            *[_releases(dossier.live, dossier.releases)] * bool(dossier.releases),
            _node(f"source  {data.source.location} ({data.source.sha256[:12]})"),
            _node(f"rows    {data.rows:,} = {parts}"),
            _node(
                f"model   {model.name}{f' at {model.revision[:8]}' if model.revision else ''} "
                f"(weights {model.weights_sha256[:12]}), {model.dtype} on {model.device}"
            ),
            _node(f"layer   {layer.layer}, {evidence}"),
            _node(f"screen  {_screen(manifest)}"),
            *(_node(f"imported {record}") for record in manifest.imported),
            *[_node("reviews", [_node(_review(r)) for r in data.reviews])] * bool(data.reviews),
            _node("steps", list(map(_step, manifest.steps))),
            *(_adapter(adapter, dossier) for adapter in dossier.adapters),
            _node(f"ledger  event {manifest.ledger.sequence} ({manifest.ledger.hash[:12]})"),
        ],
    )
    return _draw(root)


def releases(live: str | None, events: Sequence[ReleaseEvent]) -> list[str]:
    return _draw(_releases(live, events))


def _releases(live: str | None, events: Sequence[ReleaseEvent]) -> Tree:
    history = [_node(str(e), [_node(f"exception: {x}") for x in e.exceptions]) for e in events]
    kind = next((event.kind for event in events if event.adapter == live), "adapter")
    return _node(f"live    {f'{kind} {live[:12]}' if live else 'no adapter'}", history)


def _screen(manifest: Manifest) -> str:
    if not (screen := manifest.screen):
        return "off"
    found = f"block {screen.calibration.block}, AUC {screen.calibration.auc:.3f}"
    if not screen.is_used:
        return f"unusable ({found})"
    opinion = f"; the guard {screen.second_opinion}" if screen.second_opinion else ""
    return f"{manifest.data.screened:,} removed ({found}){opinion}"


def _review(review: Review) -> str:
    when = f"{review.at:%Y-%m-%d %H:%M} UTC"
    return f"{review.decision} {review.row_hash[:12]}, by {review.who}, {when}: {review.reason}"


def _adapter(manifest: Manifest, dossier: Dossier) -> Tree:
    adapter, data = manifest.adapter, dossier.manifest
    assert adapter
    shown = {(step.asset, v.key) for step in data.steps for v in step.checks}
    assets = {step.asset for step in data.steps}
    # A step that the data had too is shown again only if it was held to other limits.
    steps = [
        step
        for step in manifest.steps
        if step.asset not in assets or any((step.asset, v.key) not in shown for v in step.checks)
    ]
    if manifest.candidate:
        origin = [f"{label}: {value}" for label, value in manifest.candidate.in_words]
    else:
        rows = f"{adapter.trained:,} rows, {adapter.replayed:,} refusals replayed"
        origin = [f"trained on {rows}; {adapter.held_out:,} held out"]
    if manifest.repair:
        origin = [*(f"{label}: {value}" for label, value in manifest.repair.in_words), *origin]
    status = STATUS_IN_WORDS[dossier.statuses[adapter.version]]
    return _node(
        f"{manifest.kind} {adapter.version[:12]}, {status}",
        [
            *map(_node, [NOT_SHOWN] * bool(manifest.verdict) + origin),
            *(
                _node(f"trained on row {deletion.row_hash[:12]}, which was erased since")
                for deletion in dossier.deletions
                if adapter.version in deletion.trained
            ),
            *(
                _node(f"{name}: {m.base.value:.4g} to {m.tuned.value:.4g}, {m.change:+.3g}")
                for name, m in adapter.evaluation.items()
            ),
            _node("steps", list(map(_step, steps))),
        ],
    )


def _step(step: StepRecord) -> Tree:
    when = f"{step.computed_at:%Y-%m-%d %H:%M} UTC, run {step.computed_in[:8]}"
    by = f", by {step.environment.who}" if step.environment.user else ""
    checks = [_node(_verdict(verdict)) for verdict in step.checks]
    return _node(f"{step.asset:<18} {step.version[:12]}  {when}{by}", checks)


def _verdict(verdict: Verdict) -> str:
    if override := verdict.override:
        return f"{verdict.check} FAILED, overridden by {override.who}: {override.reason}"
    if verdict.passed:
        return f"{verdict.check} {verdict.outcome}"
    return f"{verdict.check} {'FAILED' if verdict.blocking else 'warned'}: {verdict.message}"


def _draw(root: Tree) -> list[str]:
    """Render a tree as plain lines, none of them wrapped."""
    console = Console(file=(text := StringIO()), width=_NEVER_WRAP, color_system=None)
    console.print(root)
    return text.getvalue().removesuffix("\n").split("\n")


def versions(listed: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    width = max([len("dataset"), *(len(version["dataset"]) for version in listed)])
    line = "{:<{width}}  {:<17}  {:<20}{:>10}{:>10}{:>9}  {}"
    titles = ("dataset", "version", "first passed", "kept", "removed", "invalid", "adapters")
    yield line.format(*titles, width=width)
    for v in listed:
        version = f"{v['number']:>3}{'*' if v['latest'] else ' '} {v['version'][:12]}"
        counts = (f"{v[name]:,}" for name in ("kept", "removed", "invalid"))
        adapters = " ".join(a[:12] + " (live)" * (a == v["live"]) for a in v["adapters"])
        if v["erased"]:
            adapters += f"  [rows erased since: {v['erased']:,}]"
        yield line.format(
            v["dataset"], version, v["recorded_at"], *counts, adapters, width=width
        ).rstrip()


def diff(difference: Diff) -> Iterator[str]:
    yield (
        f"From version {difference.old} to {difference.new}: {difference.added:,} rows added, "
        f"{difference.gone:,} gone, {difference.flipped:,} flipped."
    )
    for name, pair in difference.changed.items():
        old, new = (str(v)[:12] if name.endswith("sha256") else json.dumps(v) for v in pair)
        yield f"  {name}: {old} -> {new}"
    for row in difference.flips[:_MOST_LISTED]:
        yield "  row {row} ({row_hash:.12}): {previous_status} -> {status}".format(**row)
    if difference.flipped > _MOST_LISTED:
        yield "  --json lists them all."


def matches(count: int | None) -> Iterator[str]:
    if count is not None:
        yield f"Matched {count:,} {'row' if count == 1 else 'different rows'}."


def rows(report: RowReport) -> Iterator[str]:
    lines: dict[str, list[Tree]] = {row_hash: [] for row_hash in report.row_hashes}
    for d in report.decisions:
        score = "" if d.score is None else f", score {d.score:.4g}"
        outcome = f"{d.status}{f' ({d.reason})' if d.reason else ''}{score}"
        run = f"run {d.run_id[:8]}{f', by {describe_actor(d.user, d.approver)}' if d.user else ''}"
        lines[d.row_hash].append(
            _node(f"{d.dataset}, version {d.number}, row {d.row}: {outcome}; {run}")
        )
    for dataset, reviews in report.reviews.items():
        for review in reviews:
            lines[review.row_hash].append(_node(f"review in {dataset}: {_review(review)}"))
    for use in report.adapters:
        lines[use.row_hash].append(_node(_use(use)))
    for row_hash, nodes in lines.items():
        label = f"{row_hash}{', barred' if row_hash in report.barred else ''}"
        yield from _draw(_node(label, nodes or [_node("no version has held it")]))


def row_texts(report: RowReport, texts: Mapping[str, Sequence[Part]]) -> Iterator[str]:
    for row_hash in report.row_hashes:
        yield from ("", f"--- {row_hash[:12]}")
        if row_hash in texts:
            yield from part_lines(texts[row_hash])
        elif row_hash in report.barred:
            yield "It was erased on request."
        else:
            yield "No version that held it still has its files."


def _use(use: Use) -> str:
    return f"{_adapter_of(use)}: {use.use}"


def _adapter_of(use: Use) -> str:
    declared = " (by declaration)" * (use.known_by == "declared")
    status = STATUS_IN_WORDS[use.status]
    return f"{use.kind} {use.adapter[:12]} of {use.dataset}{declared}, {status}"


def findings(found: Findings) -> Iterator[str]:
    yield from (f"Differs: {problem}" for problem in found.problems)
    yield from (f"Note: {note}" for note in found.notes)
    counts = ", ".join(f"{name}: {count:,}" for name, count in found.counts.items())
    yield f"{'FAILED' if found.problems else 'Verified'}{f' ({counts})' if counts else ''}."


def erasure(erased: Erasure, dry_run: bool) -> Iterator[str]:
    barred, gone = ("Would bar", "Would erase") if dry_run else ("Barred", "Erased")
    sections = {
        barred: erased.row_hashes,
        gone: list(map(str, erased.erased)),
        "Trained on it, and left as they are": [
            f"{_adapter_of(adapter)}: {len(adapter.row_hashes):,} of these rows"
            for adapter in erased.adapters
        ],
        "Out of reach, for you to deal with": erased.out_of_reach,
        "Without an outbox until you run them again": erased.unpublished,
    }
    for title, entries in sections.items():
        yield f"{title}:{'' if entries else ' none'}"
        yield from (f"  {entry}" for entry in entries)


def freed(result: Freed, pruned: Pruned, dry_run: bool) -> Iterator[str]:
    yield from (f"{path.name[:12]}  {what}" for path, what in result.paths.items())
    verb = "Would free" if dry_run else "Freed"
    yield f"{verb} {result.bytes / 1e6:,.1f} MB, in {len(result.paths):,} artifacts."
    if pruned.runs or pruned.bytes:
        size = f"{'at least ' * dry_run}{pruned.bytes / 1e6:,.1f} MB"
        yield f"{verb} {size} of Dagster's logs (old runs: {pruned.runs:,})."
