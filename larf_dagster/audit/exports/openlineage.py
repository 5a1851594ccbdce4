"""OpenLineage run events as JSON Lines: one for each step, release, failure and erased row."""

from collections.abc import Mapping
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
from openlineage.client.facet_v2 import lifecycle_state_change_dataset as lifecycle
from openlineage.client.serde import Serde

from larf_dagster.audit.dossier import Deletion, Dossier
from larf_dagster.audit.manifest import Manifest, StepRecord
from larf_dagster.gating.candidate import NO_WEIGHTS, Candidate, Repaired
from larf_dagster.gating.release_log import ReleaseEvent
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
    later = [
        *(_release_event(event, dossier) for event in dossier.releases),
        *(_erasure_event(deletion, dossier) for deletion in dossier.deletions),
    ]
    return "".join(Serde.to_json(event) + "\n" for event in (*events.values(), *later))


def _release_event(event: ReleaseEvent, dossier: Dossier) -> RunEvent:
    dataset = dossier.manifest.dataset
    tags = {"event": event.event, "user": event.by, "reason": event.reason}
    tags["declared_approver"] = event.approver
    tags |= {f"exception_{n}": str(exception) for n, exception in enumerate(event.exceptions, 1)}
    tags["live_adapter_now"] = dossier.live or "none"
    changes = lifecycle.LifecycleStateChange
    change = changes.DROP if event.event == "withdrawn" else changes.OVERWRITE
    facets = _version(event.adapter) | {
        "lifecycleStateChange": lifecycle.LifecycleStateChangeDatasetFacet(
            change, producer=PRODUCER
        )
    }
    link, has_failed = f"{dataset}.released_adapter", event.event == "failed"
    moves_link = event.event not in ("failed", "passed")
    return RunEvent(
        eventType=RunState.FAIL if has_failed else RunState.COMPLETE,
        eventTime=event.at.astimezone(UTC).isoformat(),
        producer=PRODUCER,
        run=Run(_run_id(dataset, event.at, event.sequence, event.event), {"tags": _tags(tags)}),
        job=Job(NAMESPACE, f"{dataset}.release"),
        inputs=[_input(f"{dataset}.{event.asset}", event.adapter, [])],
        outputs=[OutputDataset(NAMESPACE, link, facets=facets)] if moves_link else [],
    )


def _erasure_event(deletion: Deletion, dossier: Dossier) -> RunEvent:
    manifest, dataset = dossier.manifest, dossier.manifest.dataset
    asset_of = {step.version: step.asset for tuned in dossier.adapters for step in tuned.steps}
    tags: dict[str, str | None] = {
        "erased_row": deletion.row_hash,
        "user": deletion.by,
        "reason": deletion.reason,
    }
    tags["declared_approver"] = deletion.approver
    return RunEvent(
        eventType=RunState.COMPLETE if deletion.finished else RunState.RUNNING,
        eventTime=deletion.at.astimezone(UTC).isoformat(),
        producer=PRODUCER,
        run=Run(_run_id(dataset, manifest.version, deletion.row_hash), {"tags": _tags(tags)}),
        job=Job(NAMESPACE, f"{dataset}.erasure"),
        inputs=[
            _input(f"{dataset}.filtered_dataset", manifest.version, []),
            *(_input(f"{dataset}.{asset_of[tuned]}", tuned, []) for tuned in deletion.trained),
        ],
    )


def _run_id(*parts: object) -> str:
    return str(uuid5(NAMESPACE_URL, ":".join(map(str, (PRODUCER, *parts)))))


def _tags(tags: Mapping[str, str | None]) -> tags_run.TagsRunFacet:
    fields = [tags_run.TagsRunFacetFields(key, value) for key, value in tags.items() if value]
    return tags_run.TagsRunFacet(fields, producer=PRODUCER)


def _event(step: StepRecord, manifest: Manifest) -> RunEvent:
    name = f"{manifest.dataset}.{step.asset}"
    return RunEvent(
        eventType=RunState.FAIL if any(v.blocks for v in step.checks) else RunState.COMPLETE,
        eventTime=step.recorded_at.astimezone(UTC).isoformat(),
        producer=PRODUCER,
        run=Run(_run_id(step.run_id, step.asset), _run_facets(step, manifest)),
        job=Job(NAMESPACE, name),
        inputs=[*_origins(step, manifest), *_inputs(step, manifest)],
        outputs=[OutputDataset(NAMESPACE, name, facets=_version(step.version))],
    )


def _run_facets(step: StepRecord, manifest: Manifest) -> dict[str, RunFacet]:
    tags: dict[str, str | None] = {"computed_in": step.computed_in, "user": step.environment.user}
    tags["declared_approver"] = step.environment.approver
    if step.version == manifest.version:
        tags |= {f"exception_{n}": str(e) for n, e in enumerate(manifest.exceptions, 1)}
    if step.asset == Repaired.asset and (repair := manifest.repair):
        tags |= {"scale": f"{repair.scale:g}", "parent": repair.parent}
    if step.asset == Candidate.asset and (candidate := manifest.candidate):
        weights = manifest.repair.parent_weights_sha256 if manifest.repair else None
        tags |= {
            "kind": candidate.kind,
            "name": candidate.name,
            "weights_sha256": weights or candidate.weights_sha256 or NO_WEIGHTS,
            "data_known_by": candidate.data_known_by,
        }
    facets: dict[str, RunFacet] = {
        "parent": parent_run.ParentRunFacet(
            parent_run.Run(step.run_id),
            parent_run.Job(NAMESPACE, manifest.dataset),
            producer=PRODUCER,
        ),
        "tags": _tags(tags),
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
    checks = [v for v in checks if v.outcome != "not run"]  # an assertion can only pass or fail
    assertions = [quality.Assertion(v.check, v.passed, **_outcome(v)) for v in checks]
    facet = quality.DataQualityAssertionsDatasetFacet(assertions, producer=PRODUCER)
    return InputDataset(
        NAMESPACE,
        name,
        facets=_version(version),
        inputFacets={"dataQualityAssertions": facet} if checks else {},
    )


def _origins(step: StepRecord, manifest: Manifest) -> list[InputDataset]:
    """List what a step read from outside the workspace. That joins its lineage to other tools'."""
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
    """Split a location into OpenLineage's namespace and name, such as `s3://bucket` and the key."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        return "file", location
    host, _, path = rest.partition("/")
    return (f"{scheme}://{host}", path) if host else (scheme, rest)


def _version(version: str) -> dict[str, DatasetFacet]:
    return {"version": versions.DatasetVersionDatasetFacet(version, producer=PRODUCER)}


def _outcome(verdict: Verdict) -> dict[str, Any]:
    """Return the fields that an assertion and a test share. An overridden check has failed."""
    override = verdict.override
    return {
        "name": verdict.check,
        "status": {"passed": "pass", "not run": "skip"}.get(verdict.outcome, "fail"),
        "severity": "error" if verdict.blocking else "warn",
        "description": verdict.message,
        "params": {"overridden_by": override.who, "reason": override.reason} if override else None,
    }
