"""OpenLineage run events as JSON Lines: one for each step, after those of its inputs."""

from datetime import UTC
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    DatasetFacet,
    RunFacet,
    error_message_run,
    parent_run,
    tags_run,
    test_run,
)
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality
from openlineage.client.facet_v2 import dataset_version_dataset as versions
from openlineage.client.serde import Serde

from larf_dagster.audit.manifest import Dossier, Manifest, StepRecord
from larf_dagster.store.records import Verdict

# Given to every facet: `set_producer` would also rename the events of whoever imports this.
PRODUCER = "urn:larf-dagster"
NAMESPACE = "larf"


def export(dossier: Dossier) -> str:
    events = {
        (step.run_id, step.asset): _event(step, manifest)
        for manifest in dossier.manifests
        for step in manifest.steps
    }
    return "".join(Serde.to_json(event) + "\n" for event in events.values())


def _event(step: StepRecord, manifest: Manifest) -> RunEvent:
    name = f"{manifest.dataset}.{step.asset}"
    run_id = uuid5(NAMESPACE_URL, f"{PRODUCER}:{step.run_id}:{step.asset}")
    return RunEvent(
        eventType=RunState.FAIL if any(v.blocks for v in step.checks) else RunState.COMPLETE,
        eventTime=step.recorded_at.astimezone(UTC).isoformat(),
        producer=PRODUCER,
        run=Run(str(run_id), _run_facets(step, manifest)),
        job=Job(NAMESPACE, name),
        inputs=[*_origins(step, manifest), *_inputs(step, manifest)],
        outputs=[OutputDataset(NAMESPACE, name, facets=_version(step.version))],
    )


def _run_facets(step: StepRecord, manifest: Manifest) -> dict[str, RunFacet]:
    tags = {"computed_in": step.computed_in, "user": step.environment.user}
    facets: dict[str, RunFacet] = {
        "parent": parent_run.ParentRunFacet(
            parent_run.Run(step.run_id),
            parent_run.Job(NAMESPACE, manifest.dataset),
            producer=PRODUCER,
        ),
        "tags": tags_run.TagsRunFacet(
            [tags_run.TagsRunFacetFields(key, value) for key, value in tags.items() if value],
            producer=PRODUCER,
        ),
    }
    # The format allows assertions only on inputs, and nothing reads a stopped step's output.
    if step.checks:
        tests = [test_run.TestExecution(**_outcome(verdict)) for verdict in step.checks]
        facets["test"] = test_run.TestRunFacet(tests, producer=PRODUCER)
    if failures := [f"{v.check}: {v.message}" for v in step.checks if v.blocks]:
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
            "\n".join(failures), "python", producer=PRODUCER
        )
    return facets


def _inputs(step: StepRecord, manifest: Manifest) -> list[InputDataset]:
    checks = {(made.asset, made.version): made.checks for made in manifest.steps}
    return [
        _input(f"{manifest.dataset}.{asset}", version, checks.get((asset, version), []))
        for asset, version in sorted(step.inputs.items())
    ]


def _input(name: str, version: str, checks: list[Verdict]) -> InputDataset:
    assertions = [quality.Assertion(v.check, v.passed, **_outcome(v)) for v in checks]
    facet = quality.DataQualityAssertionsDatasetFacet(assertions, producer=PRODUCER)
    return InputDataset(
        NAMESPACE,
        name,
        facets=_version(version),
        inputFacets={"dataQualityAssertions": facet} if checks else {},
    )


def _origins(step: StepRecord, manifest: Manifest) -> list[InputDataset]:
    """What a step read from outside the workspace, which joins this lineage to other tools'."""
    source, model = manifest.data.source, manifest.model
    if step.asset == "source_dataset":
        return [InputDataset(*_address(source.location), facets=_version(source.sha256))]
    if step.asset == "base_model":
        facets = _version(model.revision or model.weights_sha256)
        return [
            InputDataset("huggingface" if model.revision else "file", model.name, facets=facets)
        ]
    return []


def _address(location: str) -> tuple[str, str]:
    """A namespace and a name: `s3://bucket` and the key, or `file` and the path."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        return "file", location
    host, _, path = rest.partition("/")
    return (f"{scheme}://{host}", path) if host else (scheme, rest)


def _version(version: str) -> dict[str, DatasetFacet]:
    return {"version": versions.DatasetVersionDatasetFacet(version, producer=PRODUCER)}


def _outcome(verdict: Verdict) -> dict[str, Any]:
    """The fields that an assertion and a test share. An overridden check still failed."""
    override = verdict.override
    return {
        "name": verdict.check,
        "status": "pass" if verdict.passed else "fail",
        "severity": "error" if verdict.blocking else "warn",
        "description": verdict.message,
        "params": {"overridden_by": override.by, "reason": override.reason} if override else None,
    }
