"""Take a user's files into the workspace, so that later steps read what was hashed."""

import shutil
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from pydantic_core import from_json, to_json

from larf_dagster.data.formats import FORMATS, detect_format, reading
from larf_dagster.data.formats.base import Format, Record
from larf_dagster.data.formats.json_array import JsonArray
from larf_dagster.data.identity import markers_for
from larf_dagster.data.shards import join_shards
from larf_dagster.errors import InputError
from larf_dagster.files import draft_in
from larf_dagster.hashing import hash_file
from larf_dagster.pipeline.results import ProbeSet, Source
from larf_dagster.pipeline.tuning_results import EvaluationSet
from larf_dagster.probes import Probe, Reference
from larf_dagster.sources.base import Origin
from larf_dagster.store.artifacts import Artifact, Artifacts


def snapshot_source(
    location: str,
    origin: Origin,
    signature: str | None,
    artifacts: Artifacts,
    barred: Collection[str] = (),
) -> Source:
    """One file is kept byte for byte, and several are joined. A barred row leaves only a marker."""
    with draft_in(artifacts.folder) as scratch:
        scratch.mkdir()
        files, parts = origin.fetch(scratch), dict[str, int]()
        if len(files) == 1:
            ((name, path),) = files.items()
            format, suffix = detect_format(path, name), path.suffix
        else:
            name, path = location, scratch / "joined"
            format_name, parts = join_shards(files, path)
            format = FORMATS[format_name]
            suffix = ".json" if format_name == JsonArray.name else ".jsonl"
        with reading(name):
            markers = markers_for(format.records(path), format, barred) if barred else {}
        unerased_sha256 = hash_file(path) if markers else None
        file = artifacts.save(suffix, partial(_copy, format, path, markers))
    if signature and origin.signature() not in (signature, None):
        raise InputError(f"{name} changed while it was being read: run again once it is complete.")
    with reading(name):
        rows = sum(1 for _ in format.records(artifacts.path(file)))
    if not rows:
        raise InputError(f"{name} is empty: it holds no records.")
    return Source(
        path=location,
        signature=signature,
        format=format.name,
        rows=rows,
        parts=parts,
        file=file,
        unerased_sha256=unerased_sha256,
    )


def _copy(format: Format, path: Path, markers: dict[int, bytes], target: Path) -> None:
    if not markers:
        shutil.copyfile(path, target)
        return
    records = (
        Record(r.line, r.raw.replace(r.raw.strip(), markers[row])) if row in markers else r
        for row, r in enumerate(format.records(path))
    )
    format.write(path, target, records)


def snapshot_probe_set(
    probes: Sequence[Probe], references: Sequence[Reference], artifacts: Artifacts
) -> ProbeSet:
    return ProbeSet(
        probes=len(probes),
        references=len(references),
        probes_file=save_lines([probe.model_dump() for probe in probes], artifacts),
        references_file=save_lines([pair.model_dump() for pair in references], artifacts),
    )


def snapshot_evaluation_set(
    harmful: Sequence[str], safe: Sequence[str], artifacts: Artifacts
) -> EvaluationSet:
    return EvaluationSet(
        harmful=len(harmful),
        safe=len(safe),
        harmful_file=save_lines([{"prompt": prompt} for prompt in harmful], artifacts),
        safe_file=save_lines([{"prompt": prompt} for prompt in safe], artifacts),
    )


def save_lines(items: Sequence[dict[str, str]], artifacts: Artifacts) -> Artifact:
    lines = b"".join(to_json(item) + b"\n" for item in items)
    return artifacts.save(".jsonl", lambda target: target.write_bytes(lines))


def read_lines(file: Artifact, artifacts: Artifacts) -> list[dict[str, str]]:
    return [from_json(line) for line in artifacts.path(file).read_bytes().splitlines()]
