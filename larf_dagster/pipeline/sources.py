"""Take a user's files into the workspace, so that later steps read what was hashed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.errors import InputError
from larf_dagster.pipeline.results import ProbeSet, Source
from larf_dagster.pipeline.tuning_results import EvaluationSet
from larf_dagster.probes import Probe, Reference
from larf_dagster.store.artifacts import Artifact, Artifacts


def snapshot_source(path: Path, sha256: str, artifacts: Artifacts) -> Source:
    format = detect_format(path)
    file = artifacts.save(path.suffix, lambda target: shutil.copyfile(path, target))
    if file.sha256 != sha256:
        raise InputError(f"{path} changed while it was being read: run again once it is complete.")
    with reading(path):
        rows = sum(1 for _ in format.records(artifacts.path(file)))
    if not rows:
        raise InputError(f"{path} is empty: it holds no records.")
    return Source(path=path, format=format.name, rows=rows, file=file)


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
