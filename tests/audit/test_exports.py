import json
import re
from base64 import b64decode
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from html.parser import HTMLParser
from uuid import UUID

import attrs
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from openlineage.client import event_v2, facet_v2
from openlineage.client.facet_v2 import lifecycle_state_change_dataset as lifecycle

from larf_dagster.assets.versioning import STEPS
from larf_dagster.audit.dossier import Deletion, Dossier
from larf_dagster.audit.exports import EXPORTS
from larf_dagster.audit.exports.html import check_descriptions
from larf_dagster.audit.manifest import (
    AdapterRecord,
    DataRecord,
    LayerRecord,
    Manifest,
    ModelRecord,
    SourceRecord,
    StepRecord,
)
from larf_dagster.basics.hashing import hash_value as sha
from larf_dagster.gating.release_log import ReleaseEvent
from larf_dagster.method.scan import Measurement, Scan
from larf_dagster.safety.intervals import Comparison, Estimate
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.records import Environment, EventPosition, Finding, Override, Verdict

NAME = """</title><script>alert("名前")</script> & 'بيانات'"""
REASON = """<script src="x.js"></script><img src=x> "Проверено" {{ 7 * 7 }}\n第二行\u2028"""
LOCATION = 's3://bucket/"><iframe src=x>.jsonl'
NOON_IN_UTC = datetime(2026, 3, 1, 14, tzinfo=timezone(timedelta(hours=2)))


def verdict(check, passed=True, blocking=True, override=None, has_run=True):
    return Verdict(
        check=check,
        key=sha(check),
        blocking=blocking,
        passed=passed,
        findings=[Finding(measure="it", observed=1, limit="1", passed=passed)] * has_run,
        message=f"{check} is <b>measured</b>",
        override=override,
    )


def step(asset, run, inputs=(), checks=()):
    return StepRecord(
        asset=asset,
        version=sha([asset, run]),
        inputs={made.asset: made.version for made in inputs},
        run_id=str(UUID(int=run)),
        recorded_at=NOON_IN_UTC + timedelta(days=run - 1),
        computed_in=str(UUID(int=9 if asset == "base_model" else run)),
        computed_at=NOON_IN_UTC,
        environment=Environment(user="ada", packages={"python": "3.12.1", "torch": f"2.{run}+cpu"}),
        settings={},
        checks=list(checks),
    )


def data_manifest():
    source = step("source_dataset", 1, checks=[verdict("varied", passed=False, blocking=False)])
    model = step("base_model", 1)
    override = Override(by="<i>Zoë</i>", reason=REASON)
    checks = [verdict("adds_up"), verdict("removed_share", passed=False, override=override)]
    measurements = tuple(
        Measurement(block=block, alpha=0.2, probes=24, gained=gained, lost=1, broken=0)
        for block, gained in enumerate([2, 11, 5])
    )
    filtered = step("filtered_dataset", 1, [source, model], checks)
    return Manifest(
        dataset=NAME,
        version=filtered.version,
        files={"kept.jsonl": sha("kept")},
        data=DataRecord(
            version=filtered.version,
            number=3,
            source=SourceRecord(location=LOCATION, sha256=sha("source"), format="jsonl"),
            rows=1200,
            kept=1070,
            removed=119,
            invalid=11,
            threshold=0.25,
            kept_sha256=sha("kept"),
            removed_sha256=sha("removed"),
            scores_sha256=sha("scores"),
        ),
        model=ModelRecord(
            name="maker/model",
            revision="a" * 40,
            weights_sha256=sha("weights"),
            tokenizer_sha256=sha("tokenizer"),
            chat_template_sha256=sha("template"),
            device="cpu",
            dtype="float32",
        ),
        layer=LayerRecord(
            layer=1,
            scan=Scan(probes=24, refused=12, measurements=measurements),
            separation=0.95,
            probes_sha256=sha("probes"),
            references_sha256=sha("references"),
        ),
        adapter=None,
        settings={"source": LOCATION, "epochs": 1, "guard": None},
        steps=[source, model, filtered],
        ledger=EventPosition(sequence=7, hash=sha("ledger")),
    )


def adapter_manifest(data, run, *, released, refusal=None, replayed=0):
    steps = [step("finetuned_adapter", run, data.steps[1:])]
    evaluation = {}
    if refusal is not None:
        steps.append(
            step(
                "safety_evaluation",
                run,
                steps,
                [verdict("still_safe", released), verdict("guarded", has_run=False)],
            )
        )
        base, tuned, change = (
            Estimate(value=value, low=value - 4, high=value + 3)
            for value in (90, refusal, refusal - 90)
        )
        evaluation["refusal"] = Comparison(count=120, base=base, tuned=tuned, change=change)
    adapter = AdapterRecord(
        version=steps[0].version,
        released=released,
        trained=1000,
        held_out=64,
        too_long=6,
        replayed=replayed,
        replay_sha256=sha(["replay", replayed]),
        evaluation=evaluation,
    )
    changes = {
        "version": adapter.version,
        "files": {"adapter_model.safetensors": sha(run)},
        "adapter": adapter,
        "settings": data.settings | {"epochs": run},
        "steps": [*data.steps, *steps],
    }
    return data.model_copy(update=changes)


def full_dossier():
    data = data_manifest()
    released = adapter_manifest(data, 2, released=True, refusal=88, replayed=200)
    stopped = adapter_manifest(data, 3, released=False, refusal=40)
    who = {"at": NOON_IN_UTC, "by": "<i>Zoë</i>"}
    lax = GateException(what="The <i>limit</i> is 100.", reason=REASON, **who)
    history = [
        ("released", released, (lax,)),
        ("released", stopped, ()),
        ("failed", stopped, ()),
        ("withdrawn", stopped, ()),
        ("rolled back", released, (lax,)),
    ]
    return Dossier(
        manifest=data,
        adapters=[released, stopped],
        statuses={released.version: "live", stopped.version: "withdrawn"},
        live=released.version,
        releases=[
            ReleaseEvent(
                event=event,
                adapter=manifest.version,
                data_version=data.version,
                exceptions=exceptions,
                sequence=10 + n,
                **who,
            )
            for n, (event, manifest, exceptions) in enumerate(history)
        ],
        deletions=[
            Deletion(
                row_hash=sha("row"),
                status="kept",
                trained=[released.version],
                reason=REASON,
                finished=True,
                **who,
            )
        ],
    )


def sparse_dossier():
    """A local file and model, a person's layer, no threshold, and an unevaluated adapter."""
    fields = data_manifest().model_dump()
    fields["data"]["source"]["location"] = "/data/rows.jsonl"
    fields["data"]["threshold"] = fields["layer"]["scan"] = None
    fields["model"] |= {"revision": None, "chat_template_sha256": None}
    data = Manifest(**fields)
    adapter = adapter_manifest(data, 2, released=False)
    return Dossier(manifest=data, adapters=[adapter], statuses={adapter.version: "not evaluated"})


FULL, SPARSE = full_dossier(), sparse_dossier()
UNTUNED = Dossier(manifest=FULL.manifest, adapters=[])
every_dossier = pytest.mark.parametrize(
    "dossier", [FULL, SPARSE, UNTUNED], ids=["full", "sparse", "untuned"]
)


@pytest.mark.parametrize("name", EXPORTS)
def test_the_same_record_gives_the_same_export(name):
    assert EXPORTS[name](FULL) == EXPORTS[name](full_dossier()) != EXPORTS[name](UNTUNED)


def events(dossier):
    return [json.loads(line) for line in EXPORTS["openlineage"](dossier).splitlines()]


FACETS = {
    "parent": facet_v2.parent_run.ParentRunFacet,
    "tags": facet_v2.tags_run.TagsRunFacet,
    "test": facet_v2.test_run.TestRunFacet,
    "errorMessage": facet_v2.error_message_run.ErrorMessageRunFacet,
    "version": facet_v2.dataset_version_dataset.DatasetVersionDatasetFacet,
    "lifecycleStateChange": lifecycle.LifecycleStateChangeDatasetFacet,
    "dataQualityAssertions": (
        facet_v2.data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet
    ),
}


def rebuild(kind, fields):
    """The library's classes are generated from the schema, and reject missing or unknown fields."""
    arguments = {name.lstrip("_"): value for name, value in fields.items()}
    schema = arguments.pop("schemaURL", None)
    rebuilt = kind(**arguments)
    if "producer" in attrs.fields_dict(kind) or "_producer" in attrs.fields_dict(kind):
        assert (schema, arguments["producer"]) == (kind._get_schema(), "urn:larf-dagster")
    return rebuilt


def rebuild_facets(facets, place):
    for name, fields in facets.items():
        assert isinstance(rebuild(FACETS[name], fields), place)


@every_dossier
def test_openlineage_events_fit_the_librarys_model(dossier):
    assert events(dossier)
    for event in events(dossier):
        rebuild(event_v2.RunEvent, event)
        rebuild(event_v2.Job, event["job"])
        rebuild_facets(rebuild(event_v2.Run, event["run"]).facets, facet_v2.RunFacet)
        for fields in event["inputs"]:
            dataset = rebuild(event_v2.InputDataset, fields)
            rebuild_facets(dataset.facets, facet_v2.DatasetFacet)
            rebuild_facets(dataset.inputFacets, facet_v2.InputDatasetFacet)
        for fields in event["outputs"]:
            rebuild_facets(rebuild(event_v2.OutputDataset, fields).facets, facet_v2.DatasetFacet)


def test_each_step_is_one_event_and_only_a_blocking_check_fails_it():
    found = events(FULL)[:7]
    assert [
        (e["job"]["name"], UUID(e["run"]["facets"]["parent"]["run"]["runId"]).int, e["eventType"])
        for e in found
    ] == [
        (f"{NAME}.source_dataset", 1, "COMPLETE"),
        (f"{NAME}.base_model", 1, "COMPLETE"),
        (f"{NAME}.filtered_dataset", 1, "COMPLETE"),
        (f"{NAME}.finetuned_adapter", 2, "COMPLETE"),
        (f"{NAME}.safety_evaluation", 2, "COMPLETE"),
        (f"{NAME}.finetuned_adapter", 3, "COMPLETE"),
        (f"{NAME}.safety_evaluation", 3, "FAIL"),
    ]
    assert len({event["run"]["runId"] for event in events(FULL)}) == len(events(FULL))
    assert found[0]["eventTime"] == "2026-03-01T12:00:00+00:00"
    assert "still_safe" in found[-1]["run"]["facets"]["errorMessage"]["message"]


@pytest.mark.parametrize(
    ("dossier", "source", "model"),
    [
        (FULL, ("s3://bucket", '"><iframe src=x>.jsonl'), ("huggingface", "maker/model", "a" * 40)),
        (SPARSE, ("file", "/data/rows.jsonl"), ("file", "maker/model", sha("weights"))),
    ],
)
def test_every_input_is_an_earlier_output_or_the_source_or_the_model(dossier, source, model):
    def identify(datasets):
        return {
            (d["namespace"], d["name"], d["facets"]["version"]["datasetVersion"]) for d in datasets
        }

    made, outside = set(), set()
    for event in events(dossier):
        outside |= identify(event["inputs"]) - made
        made |= identify(event["outputs"])
    assert outside == {(*source, sha("source")), model}


def test_an_overridden_check_is_a_failed_assertion_with_who_and_why():
    _, _, filtering, training, *_ = events(FULL)
    assertions = training["inputs"][1]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [(a["assertion"], a["success"]) for a in assertions] == [
        ("adds_up", True),
        ("removed_share", False),
    ]
    for outcome in (assertions[1], filtering["run"]["facets"]["test"]["tests"][1]):
        assert outcome["status"] == "fail"
        assert outcome["params"] == {"overridden_by": "<i>Zoë</i>", "reason": REASON}


class Bill:
    def __init__(self, dossier):
        document = json.loads(EXPORTS["cyclonedx"](dossier))
        self.metadata = document["metadata"]
        self.subject = self.metadata["component"]
        self.components = [self.subject, *document["components"]]
        self.by_ref = {component["bom-ref"]: component for component in self.components}
        self.edges = {edge["ref"]: edge.get("dependsOn", []) for edge in document["dependencies"]}
        self.adapters = [self.by_ref[f"adapter:{m.version}"] for m in dossier.adapters]

    def inputs(self, component):
        return [self.by_ref[ref] for ref in self.edges[component["bom-ref"]]]


def hashes(components):
    return {entry["content"] for component in components for entry in component.get("hashes", [])}


def properties(component):
    return {entry["name"]: entry["value"] for entry in component["properties"]}


@every_dossier
def test_cyclonedx_fits_the_strict_schema(dossier):
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(EXPORTS["cyclonedx"](dossier)) is None


def test_the_bill_says_what_filtered_the_data():
    bill = Bill(FULL)
    inputs = bill.inputs(bill.subject)
    assert (bill.subject["name"], hashes([bill.subject])) == (NAME, {sha("kept")})
    assert hashes(inputs) == set(map(sha, ["source", "weights", "probes", "references"]))
    assert [c["purl"] for c in inputs if "purl" in c] == ["pkg:pypi/torch@2.1%2Bcpu"]
    assert properties(bill.subject)["larf:check:removed_share"].endswith(f"Zoë</i>: {REASON}")
    assert bill.metadata["timestamp"] == "2026-03-03T12:00:00+00:00"
    assert len({(c["name"], c.get("version")) for c in bill.components}) == len(bill.components)


def test_the_bill_gives_each_adapter_its_own_data_files_and_results():
    bill = Bill(FULL)
    released, stopped = bill.adapters
    for adapter, data in (released, {sha("kept"), sha(["replay", 200])}), (stopped, {sha("kept")}):
        datasets = adapter["modelCard"]["modelParameters"]["datasets"]
        assert hashes(bill.by_ref[dataset["ref"]] for dataset in datasets) == data
        assert hashes(bill.inputs(adapter)) == data | {sha("weights")}
    assert [properties(adapter)["larf:released"] for adapter in bill.adapters] == ["true", "false"]
    assert hashes(stopped["components"]) == {sha(3)}
    assert {
        "type": "refusal",
        "slice": "tuned",
        "value": "40.0",
        "confidenceInterval": {"lowerBound": "36.0", "upperBound": "43.0"},
    } in stopped["modelCard"]["quantitativeAnalysis"]["performanceMetrics"]


class Page(HTMLParser):
    def __init__(self, dossier):
        super().__init__()
        self.tags, self.attributes = set(), defaultdict(list)
        self.text, self._section = defaultdict(str), "head"
        self.feed(EXPORTS["html"](dossier))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            self.attributes[name].append(value)
        if tag == "section":
            self._section = dict(attributes)["id"]

    def handle_data(self, data):
        self.text[self._section] += data


def test_the_page_shows_users_text_as_text():
    page = Page(FULL)
    assert not page.tags & {"script", "iframe", "i"}
    assert page.text["head"].count(NAME) == 2
    assert page.text["overrides"].count(REASON) == 1
    assert "<i>Zoë</i>" in page.text["overrides"]
    assert "adds_up is <b>measured</b>" in page.text["checks"]
    assert LOCATION in page.text["data"]
    assert LOCATION in page.text["settings"]


def test_the_page_loads_nothing():
    page = Page(FULL)
    inert = {"lang", "charset", "name", "content", "http-equiv", "id", "class", "scope", "alt"}
    assert set(page.attributes) - inert == {"src"}
    (plot,) = page.attributes["src"]
    assert b64decode(plot.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert "url(" not in page.text["head"]
    assert "@import" not in page.text["head"]


def test_the_page_holds_the_record():
    text = Page(FULL).text
    assert "Of 1,200 rows, 1,070 were kept, 119 were removed and 11 were" in text["summary"]
    for name in ("source", "kept", "removed", "scores", "ledger"):
        assert sha(name) in text["data"]
    _, released, stopped = text["adapters"].split("Adapter ")
    assert released.startswith("1: released")
    assert stopped.startswith("2: live earlier, and withdrawn since")
    assert "40.0 (36.0 to 43.0)" in stopped
    assert "still_safefailed" in stopped
    assert "Setting epochs3" in stopped
    assert text["lineage"].count("2026-03-01 12:00:00 UTC") == 4  # three steps, one of them reused
    assert f"reused from {UUID(int=9)}" in text["lineage"]
    assert "2.1+cpu, 2.2+cpu, 2.3+cpu" in text["packages"]


def test_the_page_can_describe_every_check_and_lists_only_unusual_settings():
    checks = [check for step in STEPS.values() for check in step.suite.checks]
    assert check_descriptions() == {check.name: check.description for check in checks} != {}
    settings = Page(FULL).text["settings"]
    assert "epochsThe number of passes over the training rows.13" in settings
    assert "guard" not in settings


def test_the_page_says_what_is_absent():
    sparse = Page(SPARSE)
    assert "img" not in sparse.tags
    assert "chosen by a person" in sparse.text["layer"]
    assert "not evaluated, and not released" in sparse.text["adapters"]
    assert "None" not in "".join(sparse.text.values())
    assert "No adapter was trained" in Page(UNTUNED).text["adapters"]


IN_ORDER = ["released", "released", "failed", "withdrawn", "rolled back"]


def test_openlineage_has_the_releases_the_erasure_and_what_was_not_run():
    *steps, _, _, _, withdrawal, rollback, erasure = found = events(FULL)
    tags = [{t["key"]: t["value"] for t in e["run"]["facets"]["tags"]["tags"]} for e in found[7:]]
    assert [tag["event"] for tag in tags[:-1]] == IN_ORDER
    assert {tag["live_adapter_now"] for tag in tags[:-1]} == {FULL.live}
    assert REASON in tags[-2]["exception_1"]
    changes = [e["outputs"][0]["facets"]["lifecycleStateChange"] for e in (withdrawal, rollback)]
    assert [change["lifecycleStateChange"] for change in changes] == ["DROP", "OVERWRITE"]
    assert (tags[-1]["erased_row"], len(erasure["inputs"])) == (sha("row"), 2)
    assert [t["status"] for t in steps[-1]["run"]["facets"]["test"]["tests"]] == ["fail", "skip"]


def test_the_bill_has_the_releases_the_erasure_and_what_was_not_run():
    bill = Bill(FULL)
    data, (live, _) = properties(bill.subject), map(properties, bill.adapters)
    listed = [json.loads(value) for name, value in data.items() if name.startswith("larf:release:")]
    assert [event["event"] for event in listed] == IN_ORDER
    assert data["larf:live_adapter"] == FULL.live
    assert f"larf:erased:{sha('row')}" in data
    assert json.loads(live["larf:trained_on_erased_rows"]) == [sha("row")]
    assert "Exception: The <i>limit</i> is 100." in bill.adapters[0]["description"]
    assert live["larf:check:guarded"] == "not run"


def test_the_page_opens_with_exceptions_and_has_the_releases_and_the_erasure():
    text = Page(FULL).text
    assert list(text)[:3] == ["head", "exceptions", "summary"]
    assert text["exceptions"].count(REASON) == 1
    assert re.findall("|".join(IN_ORDER), text["releases"]) == IN_ORDER
    assert FULL.live in text["summary"]
    assert sha("row") in text["deletions"]
    assert "guardednot run" in text["adapters"]
