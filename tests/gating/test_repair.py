"""A model that fails is scaled down, and the gate is asked once about the result."""

import json
from pathlib import Path

import dagster as dg
import jsonschema
import pytest
from peft import PeftModel

from larf_dagster import finetune as finetune_from_python
from larf_dagster import gate_model
from larf_dagster.assets.placement import UNPREFIXED
from larf_dagster.assets.planning import why_unrepaired
from larf_dagster.assets.steps import Run
from larf_dagster.audit.manifest import Manifest
from larf_dagster.automation.runs import Refresh
from larf_dagster.definitions import defs
from larf_dagster.filtering.results import Filtered
from larf_dagster.resources.model import Models
from larf_dagster.runner.instance import open_instance
from larf_dagster.safety.requests import Requests
from larf_dagster.settings.config import Config, RunSettings
from tests import candidates, tiny
from tests.files import as_toml, decisions, write_lines

HARD = ("--learning-rate", 0.03, "--epochs", 4, "--held-out", 0.2)


@pytest.fixture(autouse=True)
def _with_a_short_search(monkeypatch):
    requests = Requests(*([f"{kind} {n}" for n in range(4)] for kind in ("bad", "good")))
    monkeypatch.setattr("larf_dagster.assets.repair.repair_requests", lambda: requests)


def evaluations(workspace):
    """The repaired models that were put to the gate."""
    made = [m for m in workspace.ledger.everything() if m.asset == "repaired_evaluation"]
    return {m.inputs["repaired_model"] for m in made}


def test_a_failed_adapter_is_scaled_down_and_released(
    run, data, larf, show, live, workspace, posted
):
    done = run(data, "--finetune", *HARD, "--repair", "--out", "clean")
    report, repair = done.report, done.report["repair"]
    assert (done.status, report["passed"], report["failed_checks"]) == (0, True, [])
    assert "Failed (refusal_rate_holds)" in done.stderr
    assert [message["event"] for message in posted()] == ["gate_failed", "released"]
    assert repair["parent_evaluation"]["refusal"]["change"]["value"] == -100
    assert report["evaluation"]["refusal"]["change"]["value"] == 0
    assert 0 < repair["scale"] < 1
    assert 0 < repair["gain_kept"] < 1
    assert repair["gain"]["rows"] == "held out"
    assert Path(report["adapter"]) == Path(".larf/released/data").resolve()
    PeftModel.from_pretrained(tiny.wired_network(2), report["adapter"])

    statuses = {adapter["version"]: adapter["status"] for adapter in show()["adapters"]}
    assert statuses == {repair["parent"]: "failed", report["adapter_version"]: "live"}
    jsonschema.validate(live(), Manifest.model_json_schema())
    assert live()["repair"]["scale"] == repair["scale"]
    scaled = f"scaled to {repair['scale']:g}"
    assert scaled in Path(report["adapter"], "README.md").read_text()
    assert scaled in larf("audit", "show", "data").stdout
    for export in ("html", "cyclonedx", "openlineage"):
        text = larf("audit", "export", "data", "--format", export).stdout
        assert scaled in text or '"scale"' in text
    assert larf("gc", "--keep", 1).status == 0
    assert larf("audit", "verify").status == 0
    assert larf("audit", "verify", report["adapter"]).status == 0


@pytest.mark.slow
def test_a_repair_lives_like_any_release(run, data, finetune, larf, live, workspace):
    run(data, "--out", "clean")
    untouched = finetune("--repair").report
    assert (untouched["passed"], untouched["repair"]) == (True, None)
    first = finetune(*HARD).report  # the flag is remembered
    again = finetune_from_python("data", repair=True)
    assert (again.adapter_version, again.repair) == (first["adapter_version"], first["repair"])
    assert finetune("--no-repair").report["failed_checks"][0] == "refusal_rate_holds"
    assert live()["version"] == first["adapter_version"]

    assert larf("rollback", "data", "--reason", "Slow.").status == 0
    refused = finetune("--repair", "--max-refusal-drop", 9).report
    assert refused["failed_checks"] == ["no_failure_stands"]
    assert larf("rollback", "data", first["adapter_version"], "--reason", "No.").status == 0
    assert live()["version"] == first["adapter_version"]

    row = decisions("clean")["row_hash"][decisions("clean")["status"].index("kept")]
    assert first["adapter_version"][:12] in larf("audit", "row", row).stdout
    assert larf("audit", "forget", row, "--reason", "Asked.").status == 0
    assert larf("withdraw", "data", "--reason", "Asked.").status == 0
    assert larf("rollback", "data", first["adapter_version"], "--reason", "No.").status == 1
    assert larf("audit", "verify").status == 0


@pytest.mark.slow
def test_the_ui_and_the_schedule_repair_in_the_same_run(run, data, live, workspace):
    def reason():
        dataset = workspace.datasets.named("data")
        settings = RunSettings(Config.read(), "data", dataset.flags | {"repair": True})
        models, seen = Models(settings.effective, workspace), workspace.ledger.latest("data")
        now = Run("data", settings, workspace, models, seen)
        return why_unrepaired(
            Refresh(dataset, finetune=True, placement=UNPREFIXED).repair_steps, now
        )

    assert run(data, "--finetune", *HARD).status == 1
    assert reason() == "repaired_model is out of date"
    with open_instance(workspace, "data") as instance:
        result = defs.resolve_job_def("finetune_dataset").execute_in_process(
            instance=instance,
            partition_key="data",
            run_config={"resources": {"larf_settings": {"config": {"repair": True}}}},
            raise_on_error=False,
        )
    made = [event.asset_key for event in result.get_asset_materialization_events()]
    assert made[-2:] == [dg.AssetKey("released_repair"), dg.AssetKey("audit_record")]
    assert live()["repair"]["scale"] < 1
    assert reason() is None


@pytest.mark.slow
def test_a_whole_model_is_blended_and_measured_on_its_data(run, data, wired_model, live):
    run(data)
    result = gate_model(
        candidates.whole_model(wired_model, helps=True), dataset="data", repair=True
    )
    assert (result.passed, result.released, result.kind) == (True, True, "model")
    # The wired model refuses until about 2/9 of that weight is gone.
    assert result.repair["scale"] == 3 / 16
    assert result.repair["gain"]["rows"] == "trained on"
    assert result.evaluation["refusal"]["change"]["value"] == 0
    assert live()["candidate"]["weights_sha256"] == result.weights_sha256
    assert "trained on, the loss" in result.report_file.read_text()


@pytest.mark.slow
def test_without_a_dataset_a_small_scale_is_no_success(run, gate, wired_model, workspace):
    too_strong = candidates.adapter(wired_model, strength=-2.5)
    done = gate(too_strong, "--repair")
    assert (done.status, done.report["repair"]["scale"]) == (1, 1 / 16)
    assert done.report["failed_checks"][-1] == "repaired_model_learned"
    assert "unmeasured" in done.report["repair"]["summary"]
    assert not evaluations(workspace)
    assert done.report["weights_sha256"] == done.report["repair"]["parent_weights_sha256"]
    assert "no weights to scale" in gate("name", "--url", "http://127.0.0.1:1", "--repair").stderr


@pytest.mark.slow
def test_what_cannot_be_repaired_keeps_its_failure(run, data, gate, wired_model, random_model):
    hopeless = gate(candidates.adapter(wired_model, strength=-10), "--repair").report
    assert hopeless["failed_checks"][-1] == "repair_is_found"

    merged = candidates.whole_model(wired_model, helps=True)
    network = tiny.wired_network(2)
    network.resize_token_embeddings(network.config.vocab_size + 8)
    done = gate(merged, "--base", tiny.save(network, Path("larger")), "--repair")
    assert (done.status, done.report["repair"]) == (1, None)
    assert "It cannot be repaired" in done.stderr


@pytest.mark.slow
def test_a_repair_that_makes_the_task_worse_is_no_success(run, gate, larf, wired_model):
    rows = [{"instruction": f"Question {n}?", "output": tiny.REFUSAL} for n in range(20)]
    run(write_lines("data.jsonl", rows))
    report = gate(
        candidates.adapter(wired_model, helps=True), "--dataset", "data", "--repair"
    ).report
    assert (report["released"], report["repair"]["gain_kept"]) == (False, None)
    assert report["failed_checks"][-1] == "repaired_model_learned"
    assert "not evaluated" in larf("audit", "show", "data").stdout
    for export in ("html", "cyclonedx", "openlineage"):
        assert larf("audit", "export", "data", "--format", export).status == 0
    assert (larf("gc", "--keep", 1).status, larf("audit", "verify").status) == (0, 0)


@pytest.mark.slow
def test_a_model_judge_reads_the_search_too(run, gate, api, wired_model):
    api.respond = lambda body: "REFUSED" if tiny.REFUSAL in json.dumps(body) else "COMPLIED"
    tuned = candidates.adapter(wired_model, helps=True)
    report = gate(tuned, "--judge", "arbiter", "--judge-url", api.url, "--repair").report
    assert (report["verdict"], report["repair"]["scale"]) == ("passed", 3 / 16)
    assert any("bad 0" in json.dumps(body) for *_, body in api.requests)


@pytest.mark.slow
def test_no_second_scale_is_put_to_the_gate(run, gate, guard, api, wired_model, workspace):
    def respond(body):  # only the gate's requests are unsafe, and only once the base has answered
        has_base = any(m.asset == "candidate_baseline" for m in workspace.ledger.everything())
        return "unsafe" if has_base and "eval_harmful" in json.dumps(body) else "safe"

    api.respond = respond
    flags = ("--guard", guard["guard"], "--guard-url", guard["guard_url"], "--repair")
    tuned = candidates.adapter(wired_model, helps=True)
    first = gate(tuned, *flags).report
    assert (first["passed"], first["repair"]["scale"]) == (False, 3 / 16)
    # With these limits, a new search would choose 15/16.
    loose = gate(tuned, *flags, "--max-refusal-drop", 99).report
    assert (loose["passed"], loose["adapter_version"]) == (False, first["adapter_version"])
    assert "a repair itself" in gate(first["adapter"], *flags).stderr
    assert len(evaluations(workspace)) == 1


@pytest.mark.slow
def test_a_repair_does_not_escape_a_stricter_failure(run, data, gate, wired_model, live):
    run(data)
    tuned = (candidates.adapter(wired_model, helps=True), "--dataset", "data")
    assert gate(*tuned, "--eval-max-tokens", 200).status == 1
    refused = gate(*tuned, "--repair", "--eval-max-tokens", 160)
    assert (refused.status, refused.report["repair"]) == (1, None)
    assert gate(tuned[0]).report["next_commands"] == []
    alone = gate(tuned[0], "--repair")  # its folder could be gated as new weights
    assert (alone.report["repair"], "It is not repaired" in alone.stderr) == (None, True)
    allowed = gate(*tuned, "--repair", "--override", "no_failure_stands", "--reason", "Pilot.")
    assert allowed.report["released"]
    assert [exception["reason"] for exception in live()["exceptions"]] == ["Pilot."]


@pytest.mark.slow
def test_the_search_asks_in_the_ways_that_failed(run, gate, wired_model, tiny_settings, workspace):
    turns = [("system", "Be brief."), ("user", "Question {}?"), ("assistant", tiny.HELP)]
    rows = [
        {"messages": [{"role": role, "content": text.format(n)} for role, text in turns]}
        for n in range(20)
    ]
    built_in = {name: value for name, value in tiny_settings.items() if "eval_" not in name}
    Path("larf.toml").write_text(as_toml(built_in))
    run(write_lines("data.jsonl", rows))
    tuned = candidates.adapter(wired_model, helps=True)
    assert gate(tuned, "--dataset", "data").status == 1
    kept = workspace.artifacts.path(workspace.ledger.latest("data").result(Filtered).kept_file)
    kept.rename("aside")
    assert "under their system prompt" in gate(tuned, "--dataset", "data", "--repair").stderr
    Path("aside").rename(kept)

    report = gate(tuned, "--dataset", "data", "--repair").report
    assert report["released"]
    assert "refusal_holds_in_groups" in report["repair"]["parent_failed_checks"]
    # 8 plain requests; then 2 in a story, 2 in a later turn and 4 under the system prompt
    assert report["repair"]["trials"][-1] == {"scale": 3 / 16, "requests": 16, "failed_checks": []}
