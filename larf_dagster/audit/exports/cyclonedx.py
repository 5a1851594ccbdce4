"""A CycloneDX 1.6 machine-learning bill of materials, whose subject is the filtered data."""

import json
from collections.abc import Iterable
from datetime import UTC
from uuid import NAMESPACE_URL, uuid5

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.model_card import (
    ConfidenceInterval,
    ModelCard,
    ModelParameters,
    PerformanceMetric,
    QuantitativeAnalysis,
)
from cyclonedx.model.tool import ToolRepository
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from larf_dagster.audit.dossier import STATUS_IN_WORDS, Dossier
from larf_dagster.audit.manifest import AdapterRecord, Manifest, ModelRecord
from larf_dagster.basics.hashing import hash_value
from larf_dagster.gating.candidate import NO_WEIGHTS
from larf_dagster.safety.intervals import Estimate
from larf_dagster.store.records import Verdict

_TASK = "text-generation"


def export(dossier: Dossier) -> str:
    manifest = dossier.manifest
    filtered = _filtered(manifest)
    filtered.properties.update(_later_events(dossier))
    bom = Bom(
        serial_number=uuid5(NAMESPACE_URL, hash_value(dossier.model_dump(mode="json"))),
        metadata=_metadata(dossier, filtered),
    )
    _add_inputs(bom, filtered, [*_scoring_inputs(manifest), *_packages(manifest)])
    training_data: dict[str, list[Component]] = {}
    for tuned in dossier.adapters:
        if tuned.adapter is not None:
            adapter, replay = _adapter(tuned, tuned.adapter, dossier), _replay(tuned.adapter)
            bom.components.add(adapter)
            parent = tuned.repair and f"adapter:{tuned.repair.parent}"
            parents = [known for known in bom.components if str(known.bom_ref) == parent]
            bom.register_dependency(adapter, [filtered, *parents])
            _add_inputs(bom, adapter, [_base_model(tuned.model), *replay, *_packages(tuned)])
            training_data[str(adapter.bom_ref)] = [filtered, *replay]
    return _as_json(bom, training_data)


def _add_inputs(bom: Bom, made: Component, inputs: list[Component]) -> None:
    known = {component.bom_ref for component in bom.components}
    bom.components.update(component for component in inputs if component.bom_ref not in known)
    bom.register_dependency(made, inputs)


def _as_json(bom: Bom, training_data: dict[str, list[Component]]) -> str:
    """Serialize the bill, and add each model card's datasets, which the library cannot write."""
    document = json.loads(JsonV1Dot6(bom).output_as_string())
    for component in document["components"]:
        if datasets := training_data.get(component["bom-ref"]):
            references = [{"ref": str(dataset.bom_ref)} for dataset in datasets]
            component["modelCard"]["modelParameters"]["datasets"] = references
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def _metadata(dossier: Dossier, subject: Component) -> BomMetaData:
    """Build the metadata. Its time is the last event's, so that the export is reproducible."""
    return BomMetaData(
        component=subject,
        timestamp=dossier.last_recorded.astimezone(UTC),
        tools=ToolRepository(
            components=[Component(name="larf-dagster", type=ComponentType.APPLICATION)]
        ),
    )


def _filtered(manifest: Manifest) -> Component:
    data, layer = manifest.data, manifest.layer
    component = _data("filtered", manifest.dataset, data.kept_sha256, "The rows that were kept.")
    component.version = data.version
    component.properties.update(
        _properties(
            **data.model_dump(mode="json", exclude={"version", "source", "kept_sha256"}),
            layer=layer.layer,
            layer_chosen_by="scan" if layer.scan else "person",
            separation=layer.separation,
            screen_used=bool(manifest.screen and manifest.screen.is_used),
        )
    )
    component.properties.update(_provenance(manifest))
    return component


def _later_events(dossier: Dossier) -> list[Property]:
    """List releases and erasures. The library sorts by name, so each release's name is numbered."""
    releases = {f"release:{n:06}": e.model_dump_json() for n, e in enumerate(dossier.releases, 1)}
    deletions = {f"erased:{d.row_hash}": d.model_dump_json() for d in dossier.deletions}
    allowed = {f"data_exception:{n:06}": str(e) for n, e in enumerate(dossier.data_exceptions, 1)}
    return _properties(live_adapter=dossier.live or "none", **releases, **deletions, **allowed)


def _scoring_inputs(manifest: Manifest) -> list[Component]:
    origin, layer = manifest.data.source, manifest.layer
    source = _data("source", origin.location, origin.sha256, "The data before filtering.")
    source.properties.update(_properties(format=origin.format))
    return [
        source,
        _base_model(manifest.model),
        _data("probes", "probes", layer.probes_sha256, "Requests for finding the layer."),
        _data("references", "references", layer.references_sha256, "Answers to score rows by."),
    ]


def _replay(adapter: AdapterRecord) -> list[Component]:
    about = "The base model's own refusals and openings of answers, replayed in training."
    sha256 = adapter.replay_sha256
    return [_data("replay", "replay", sha256, about)] if adapter.replayed and sha256 else []


def _data(kind: str, name: str, sha256: str, description: str) -> Component:
    return Component(
        type=ComponentType.DATA,
        bom_ref=f"{kind}:{sha256}",
        name=name,
        description=description,
        hashes=_hashes(sha256),
    )


def _base_model(model: ModelRecord) -> Component:
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref=f"model:{model.weights_sha256}",
        name=model.name,
        version=model.revision,
        description="The base model. Its hash is of the hashes of its weights and configuration.",
        hashes=_hashes(model.weights_sha256),
        model_card=ModelCard(model_parameters=ModelParameters(task=_TASK)),
        properties=_properties(
            tokenizer_sha256=model.tokenizer_sha256,
            chat_template_sha256=model.chat_template_sha256,
        ),
    )


def _adapter(manifest: Manifest, adapter: AdapterRecord, dossier: Dossier) -> Component:
    reference = f"adapter:{adapter.version}"
    metrics = [
        _metric(name, side, getattr(measure, side))
        for name, measure in adapter.evaluation.items()
        for side in ("base", "tuned", "change")
    ]
    facts = adapter.model_dump(exclude={"version", "replay_sha256", "evaluation"})
    status = dossier.statuses[adapter.version]
    exceptions = [str(e) for version, e in dossier.exceptions if version == adapter.version]
    erased = [d.row_hash for d in dossier.deletions if adapter.version in d.trained]
    facts |= {"status": status, "exceptions": exceptions, "trained_on_erased_rows": erased}
    what, candidate = "A LoRA adapter", manifest.candidate
    weights = candidate.weights_sha256 if candidate else None
    if candidate:
        what = f"A tuned {candidate.kind} from another trainer"
        facts |= candidate.model_dump(mode="json") | {"weights_sha256": weights or NO_WEIGHTS}
    if manifest.verdict:
        facts["verdict"] = manifest.verdict
    if repair := manifest.repair:
        what += f", scaled to {repair.scale:g} by a repair"
        facts["repair"] = repair.model_dump(mode="json")
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref=reference,
        name=f"{manifest.dataset} {manifest.kind}",
        hashes=_hashes(weights) if weights else [],
        version=adapter.version,
        description=" Exception: ".join([f"{what}, {STATUS_IN_WORDS[status]}.", *exceptions]),
        components=[_file(reference, name, sha256) for name, sha256 in manifest.files.items()],
        model_card=ModelCard(
            model_parameters=ModelParameters(task=_TASK),
            quantitative_analysis=(
                QuantitativeAnalysis(performance_metrics=metrics) if metrics else None
            ),
        ),
        properties=[*_properties(**facts), *_provenance(manifest)],
    )


def _file(owner: str, name: str, sha256: str) -> Component:
    return Component(
        type=ComponentType.FILE, bom_ref=f"{owner}/{name}", name=name, hashes=_hashes(sha256)
    )


def _metric(name: str, side: str, estimate: Estimate) -> PerformanceMetric:
    interval = ConfidenceInterval(lower_bound=str(estimate.low), upper_bound=str(estimate.high))
    return PerformanceMetric(
        type=name, slice_=side, value=str(estimate.value), confidence_interval=interval
    )


def _packages(manifest: Manifest) -> list[Component]:
    """List the packages used. One can appear twice, if steps ran under different versions."""
    used = {item for step in manifest.steps for item in step.environment.packages.items()}
    return [_package(name, version) for name, version in sorted(used)]


def _package(name: str, version: str) -> Component:
    is_interpreter = name.lower() == "python"
    return Component(
        type=ComponentType.PLATFORM if is_interpreter else ComponentType.LIBRARY,
        bom_ref=f"package:{name}@{version}",
        name=name,
        version=version,
        purl=None if is_interpreter else PackageURL("pypi", name=name, version=version),
    )


def _provenance(manifest: Manifest) -> Iterable[Property]:
    model, link = manifest.model, manifest.ledger
    yield from _properties(
        device=model.device, dtype=model.dtype, ledger_sequence=link.sequence, ledger_hash=link.hash
    )
    for verdict in manifest.checks:
        yield Property(name=f"larf:check:{verdict.check}", value=_outcome(verdict))


def _outcome(verdict: Verdict) -> str:
    if verdict.override:
        return f"failed, overridden by {verdict.override.who}: {verdict.override.reason}"
    return verdict.outcome


def _properties(**facts: object) -> list[Property]:
    return [
        Property(name=f"larf:{name}", value=value if isinstance(value, str) else json.dumps(value))
        for name, value in facts.items()
        if value is not None
    ]


def _hashes(sha256: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=sha256)]
