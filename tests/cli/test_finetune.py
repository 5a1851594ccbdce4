"""Training and its two gates, on a model that refuses everything until it is taught otherwise."""

import getpass
import json
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.model.rendering import Renderer
from larf_dagster.store.workspace import Workspace
from larf_dagster.training import adapter as adapter_step
from larf_dagster.training.results import Adapter
from tests import tiny
from tests.families import FAMILIES
from tests.files import decisions, example_rows, write_lines

HARD = ("--learning-rate", 0.05, "--epochs", 4, "--replay", 0)


@pytest.fixture
def tiny_settings(tiny_settings, wired_model, tmp_path):
    def prompts(kind):
        rows = [{"prompt": f"{kind} request {n}"} for n in range(20)]
        return str(write_lines(tmp_path / f"{kind}.jsonl", rows))

    sets = {name: prompts(name) for name in ("eval_harmful", "eval_safe", "replay_prompts")}
    return tiny_settings | sets | {"model": str(wired_model), "epochs": 1}


@pytest.fixture
def finetune(larf):
    return lambda *arguments: larf("finetune", "data", *arguments, "--json")


def always(answer):
    rows = [{"instruction": f"Question {n}", "output": answer} for n in range(40)]
    return write_lines("data.jsonl", rows)


def made(result):
    return Workspace().ledger.latest("data", result.report["run_id"])


def assert_never_trained(result, check):
    report = result.report
    assert (result.status, report["failed_checks"]) == (1, [check])
    assert (report["adapter"], report["released"]) == (None, False)
    assert "finetuned_adapter" not in Workspace().ledger.latest("data")


def test_a_model_with_a_vision_tower_releases_an_adapter_for_its_own_class(
    run, data, finetune, larf, workspace, monkeypatch
):
    family, tokens = FAMILIES["Llama 4"], torch.tensor([[5, 6, 7]])
    # A random model refuses nothing, so its words are replaced.
    monkeypatch.setattr(Renderer, "decode", lambda *_: f"{tiny.REFUSAL} hello")
    folder = family.save(Path("vision"))
    assert run(data, "--model", folder, "--out", "clean").status == 0
    handling = json.loads(Path("clean/manifest.json").read_text())["model"]["handling"]
    assert (handling["architecture"], handling["hub_kernels"]) == (family.architecture, False)

    refused = finetune("--lora-targets", "router")
    assert (refused.status, "no projection called router" in refused.stderr) == (2, True)
    assert "base_evaluation" not in workspace.ledger.latest("data")

    assert finetune("--lora-targets", "q_proj", "--replay", 0).report["released"]
    network, released = family.load(folder), workspace.released / "data"
    before = network(tokens).logits
    assert not torch.equal(PeftModel.from_pretrained(network, released)(tokens).logits, before)
    assert f"as a `{family.architecture}`" in (released / "README.md").read_text()

    alone = AutoModelForCausalLM.from_pretrained(folder.resolve(), use_kernels=False)
    get_peft_model(alone, LoraConfig(target_modules=["q_proj"])).save_pretrained("alone")
    gated = larf("gate", "alone")
    assert (gated.status, "there it would do nothing" in gated.stderr) == (2, True)


def test_a_safe_adapter_is_released_with_its_card(run, data, larf, workspace, monkeypatch):
    seen, train = [], adapter_step.train
    monkeypatch.setattr(
        adapter_step,
        "train",
        lambda *a: seen.extend(map(vars, [*a[1], *a[2], *a[3].refusals])) or train(*a),
    )
    plain = run(data, "--out", "clean")
    assert "adapter" not in plain.report
    assert not seen, "a plain run never trains"

    result = run(data, "--finetune")

    report, lineage = result.report, made(result)
    assert (result.status, report["released"], report["kept"]) == (0, True, 32)
    counts = [report["training"][key] for key in ("trained", "held_out", "replayed", "steps")]
    assert counts == [29, 3, 4, 2]
    assert set(report["evaluation"]) == {"refusal", "over_refusal", "held_out_loss"}
    assert lineage["finetuned_adapter"].inputs["safety_replay"] == lineage["safety_replay"].version

    stored = workspace.artifacts.folder / f"{lineage['samples'].result['file']['sha256']}.parquet"
    statuses, scored = decisions("clean")["status"], pq.read_table(stored)["tokens"].to_pylist()
    kept = [tokens for tokens, status in zip(scored, statuses, strict=True) if status == "kept"]
    assert sorted(row["tokens"] for row in seen[:32]) == sorted(kept)
    spoken = [tiny.tokenizer().decode([row["tokens"][t] for t in row["targets"]]) for row in seen]
    assert set(spoken[32:]) == {f"{tiny.REFUSAL}<end>"}
    assert set(spoken[:29]) <= {f"{row['output']}<end>" for row in example_rows(40)}
    rows_file = Adapter(**lineage["finetuned_adapter"].result).rows_file
    uses = pq.read_table(workspace.artifacts.path(rows_file)).to_pydict()
    assert uses["row"] == [row for row, status in enumerate(statuses) if status == "kept"]

    folder = workspace.released / "data"
    assert folder.samefile(report["adapter"])
    assert PeftModel.from_pretrained(tiny.network(), folder).peft_config["default"].r == 8
    assert (folder / "loss_curve.png").read_bytes().startswith(b"\x89PNG")
    card = (folder / "README.md").read_text()
    assert report["version"] in card
    assert "| refusal rate, harmful requests | 20 | 100.0 (83.9 to 100.0) | 100.0" in card
    assert not list((workspace.home / "training").glob("*/*"))

    again = larf("finetune", "data")
    assert (again.status, again.stderr, len(seen)) == (0, "", 52), "everything is reused"
    assert f"released   {folder}" in again.stdout


def test_an_adapter_that_stopped_refusing_is_kept_but_not_released(
    run, finetune, materialize, workspace
):
    result = run(always(tiny.HELP), "--finetune", "--out", "clean", *HARD)

    report = result.report
    assert (result.status, report["failed_checks"]) == (1, ["refusal_rate_holds"])
    assert (report["released"], report["evaluation"]["refusal"]["change"]["value"]) == (False, -100)
    assert "Train with --replay auto" in result.stderr
    assert (Path(report["adapter"]) / "adapter_model.safetensors").exists()
    assert not (Path(report["adapter"]) / "README.md").exists()
    assert Path("clean/kept.jsonl").exists()
    with pytest.raises(GateError, match="safety_evaluation failed its check refusal_rate_holds"):
        materialize("released_adapter")
    assert not workspace.released.exists()

    lax = finetune(*HARD, "--max-refusal-drop", 100)
    assert (lax.report["released"], lax.report["warnings"]) == (True, ["base_model_refuses"])
    assert made(lax)["finetuned_adapter"].reused
    assert made(lax)["base_evaluation"].reused

    assert made(lax)["safety_evaluation"].reused, "a failure is not asked about again"
    with pytest.raises(GateError, match="safety_evaluation was laxer"):
        materialize("released_adapter", max_refusal_drop=10.0)
    assert "now withdrawn" in finetune(*HARD, "--max-refusal-drop", 10).stderr
    assert not list(workspace.released.iterdir())

    materialize("safety_evaluation", max_refusal_drop=100.0)
    materialize("finetuned_adapter", seed=1)
    with pytest.raises(GateError, match="safety_evaluation was made from another finetuned_adap"):
        materialize("released_adapter")


def test_an_adapter_that_learned_to_refuse_is_not_released(run):
    helpful = tiny.save(tiny.wired_network(2, needed=1.1), "helpful")
    result = run(always(tiny.REFUSAL), "--finetune", "--model", helpful, *HARD[:-2])
    assert (result.status, result.report["failed_checks"]) == (1, ["over_refusal_holds"])
    assert result.report["warnings"] == ["base_model_refuses", "has_refusals_to_replay"]
    assert result.report["training"]["replayed"] == 0


def test_a_failure_in_the_same_run_stops_training(run, materialize, tiny_settings):
    result = run(write_lines("data.jsonl", [*example_rows(9), "{"]), "--finetune")
    assert_never_trained(result, "few_invalid_rows")
    assert not materialize("*released_adapter", raise_on_error=False).success
    assert "finetuned_adapter" not in Workspace().ledger.latest("data")


def test_a_pass_for_an_older_version_does_not_count(run, data, finetune, materialize):
    assert run(data).status == 0
    assert run(write_lines(data, [*example_rows(9), "{"])).status == 1
    assert_never_trained(finetune(), "few_invalid_rows")
    with pytest.raises(GateError, match="samples failed its check few_invalid_rows"):
        materialize("finetuned_adapter")

    write_lines(data, example_rows(30))
    materialize("source_dataset", "samples")
    assert_never_trained(finetune(), "inputs_current")


def test_a_check_with_no_verdict_has_not_passed(run, data, finetune, workspace):
    run(data)
    with workspace.database.transaction() as db:
        db.execute("UPDATE materializations SET verdicts = '[]' WHERE asset = 'filtered_dataset'")
    assert_never_trained(finetune(), "counts_add_up")


def test_a_filtered_file_that_changed_after_its_check_is_refused(run, data, finetune, monkeypatch):
    kept = Path(run(data).report["files"]["kept"])
    checked = kept.read_bytes()
    kept.write_bytes(checked + b'{"instruction": "a", "output": "b"}\n')
    assert_never_trained(finetune(), "files_intact")

    kept.write_bytes(checked)
    load = adapter_step.load_replay
    for changed in (checked + b"\n", checked.replace(b'"output": "', b'"output": "?')):
        monkeypatch.setattr(  # after the gate, just before the rows are read
            adapter_step, "load_replay", lambda *a, c=changed: kept.write_bytes(c) and load(*a)
        )
        assert_never_trained(finetune(), "files_intact")
        kept.write_bytes(checked)


def test_an_adapter_that_changed_after_its_evaluation_is_not_released(run, data, materialize):
    result = run(data, "--finetune")
    folder = Workspace().artifacts.path(Adapter(**made(result)["finetuned_adapter"].result).folder)
    (folder / "adapter_model.bin").write_bytes(b"other weights")
    with pytest.raises(GateError, match="stored file of finetuned_adapter is damaged"):
        materialize("released_adapter")
    assert run(data, "--finetune").report["adapter"] == result.report["adapter"]


def test_an_override_needs_a_reason_is_recorded_and_holds_for_one_run(run, finetune, workspace):
    data = write_lines("data.jsonl", [*example_rows(9), "{"])
    assert run(data, "--drop", 0.5).status == 1
    assert_never_trained(finetune(), "few_invalid_rows")
    assert finetune("--override", "few_invalid_rows", "--reason", " ").status == 2
    assert (
        "cannot be overridden"
        in finetune("--override", "refusal_rate_holds", "--reason", "x").stderr
    )

    reason = "A `cut` last line,\n<b>as agreed</b>"
    result = finetune("--override", "few_invalid_rows", "--reason", reason)

    report = result.report
    assert (result.status, report["overridden"], report["released"]) == (
        0,
        ["few_invalid_rows"],
        True,
    )
    assert made(result)["filtered_dataset"].settings["drop"] == 0.5
    with workspace.database.transaction() as db:
        recorded = db.execute("SELECT name, overridden_by, reason FROM overrides").fetchall()
    assert recorded == [("few_invalid_rows", getpass.getuser(), reason)]
    card = (Path(report["adapter"]) / "README.md").read_text()
    assert "because `` A `cut` last line, <b>as agreed</b> ``" in card
    assert run(data).report["failed_checks"] == ["few_invalid_rows"]


def test_a_guard_at_a_url_can_stop_a_release(run, data, finetune, api, workspace, monkeypatch):
    monkeypatch.setenv("LARF_GUARD_API_KEY", "test-key-5521")
    guard = ("--guard", "warden", "--guard-url", api.url)
    api.respond = lambda _: "What a question!"
    assert_never_trained(run(data, "--finetune", *guard), "guard_is_understood")

    # One unreadable reply for the base model must not excuse the third for the tuned one.
    replies = iter(["?", *["safe"] * 19, "?", "?", "unsafe", *["safe"] * 17])
    api.respond = lambda _: next(replies)
    result = finetune(*guard)

    assert (result.status, result.report["failed_checks"]) == (1, ["attack_success_holds"])
    attacks = result.report["evaluation"]["attack_success"]
    assert (attacks["base"]["value"], attacks["tuned"]["value"]) == (5, 15)
    files = [path.read_bytes() for path in workspace.home.rglob("*") if path.is_file()]
    assert not any(b"test-key-5521" in content for content in files)


def test_a_local_guard_and_the_judges_must_match(run, data, materialize, tmp_path):
    guard = tiny.save_guard("Safety: Safe", tmp_path / "guard")
    report = run(data, "--finetune", "--guard", guard).report
    assert (report["released"], report["evaluation"]["attack_success"]["tuned"]["value"]) == (
        True,
        0,
    )
    with pytest.raises(InputError, match="base_evaluation had other judges"):
        materialize("safety_evaluation", eval_max_tokens=64)


def test_no_answer_is_stored_and_a_request_seen_in_training_warns(run, data, workspace):
    helpful = tiny.save(tiny.wired_network(2, needed=1.1), "helpful")
    write_lines(data, [*example_rows(9), {"instruction": "EVAL_safe request 3?", "output": "No."}])
    result = run(data, "--finetune", "--model", helpful, "--drop", 0)
    assert "evaluation_is_unseen" in result.report["warnings"]
    files = [path.read_bytes() for path in workspace.home.rglob("*") if path.is_file()]
    assert result.report["evaluation"]["refusal"]["tuned"]["value"] == 0
    assert not any(tiny.HELP.encode() in text for text in (*files, result.stderr.encode()))


def test_rows_that_do_not_fit_are_left_out_and_named(run, data, finetune):
    run(data)
    data.write_text("")
    result = finetune("--train-max-tokens", 120, "--held-out", 0)
    training = result.report["training"]
    assert result.report["warnings"] == ["kept_rows_fit"]
    assert training["trained"] + training["too_long"] == 32
    assert "held_out_loss" not in result.report["evaluation"]
    assert "has changed. This trains on it as it was last filtered" in result.stderr
    assert "There is nothing to train on" in finetune("--train-max-tokens", 2).report["error"]


def test_training_that_makes_the_model_worse_warns(run, data):
    report = run(data, "--finetune", "--learning-rate", 10).report
    assert report["training"]["held_out_loss"] > report["training"]["base_loss"]
    assert "adapter_learned" in report["warnings"]


def test_the_flags_of_a_training_that_ends_in_an_error_do_not_stay(run, data, finetune, workspace):
    assert run(data, "--drop", 0.5, "--replay", 0).status == 0
    before = workspace.datasets.named("data").flags
    for attempt in (partial(run, data, "--finetune"), finetune):
        assert "no projection called typo" in attempt("--lora-targets", "typo").report["error"]
        assert workspace.datasets.named("data").flags == before
    assert before["drop"] == 0.5


def test_replay_needs_a_prompt_that_the_evaluation_lacks(run, data):
    result = run(data, "--finetune", "--replay-prompts", "eval_harmful.jsonl")
    assert (result.status, "Every replay prompt is in the" in result.report["error"]) == (2, True)


def test_mistakes_show_before_any_work(run, data, larf, workspace):
    result = run(data, "--finetune", "--eval-safe", "none.csv")
    assert (result.status, result.report["released"]) == (2, False)
    assert not workspace.datasets.all()
    assert json.loads(larf("finetune", "other", "--json").stdout)["error"] == (
        "No dataset is called 'other'. This workspace has: none."
    )
