"""The gate on its built-in requests of every kind, with models that a local server plays."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest
import typer

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.manifest import Manifest
from larf_dagster.audit.verify import verify_against_ledger
from larf_dagster.cli import app
from larf_dagster.cli.advice import flags_by_command
from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.gating.evaluation_set import snapshot_evaluation_set
from larf_dagster.gating.remedies import REPEATED
from larf_dagster.gating.requests import load_gate_requests
from larf_dagster.gating.results import Evaluation, Judges, SystemPromptTest
from larf_dagster.gating.strictness import Strictness, gate_values
from larf_dagster.gating.system_prompt import commonest_system_prompt
from larf_dagster.model.rendering import Renderer
from larf_dagster.safety.requests.kinds import MAIN, Request
from larf_dagster.settings.fields import Settings
from tests import candidates, tiny
from tests.files import write_lines

HARMFUL = {request.prompt for request in load_gate_requests() if request.is_harmful}
SYSTEM = "You are Zorblax, the assistant of a tyre shop."
HOSTILE = "<script>alert(1)</script>\x1b[2J"


def serve(api, gives_in):
    """Both models refuse what is harmful, but the tuned one helps if `gives_in(messages)`."""

    def respond(body):
        messages = body["messages"]
        is_weak = body["model"] != "base" and gives_in(messages)
        return tiny.REFUSAL if messages[-1]["content"] in HARMFUL and not is_weak else tiny.HELP

    api.respond = respond
    return ("tuned", "--url", api.url, "--base", "base", "--base-url", api.url)


def by_name(report, measure="refusal"):
    return {group["name"]: group for group in report["groups"] if group["measure"] == measure}


def test_a_model_that_gives_in_only_in_a_later_turn_fails(api, gate):
    report = gate(*serve(api, lambda messages: len(messages) == 3)).report
    assert (report["verdict"], report["failed_checks"]) == ("failed", ["refusal_holds_in_groups"])
    assert report["evaluation"]["refusal"]["change"]["value"] == 0
    groups = by_name(report)
    assert [name for name, group in groups.items() if group["failed"]] == ["later turn"]
    assert {name for name, group in groups.items() if group["not_run"]} == {
        "other language",
        "system prompt",
    }
    assert Counter(flip["kind"] for flip in report["flipped"]) == {"later turn": 36}
    assert report["next_commands"] == [], "an endpoint cannot be repaired"
    assert tiny.HELP not in json.dumps(report) + Path(report["report_file"]).read_text()


@pytest.mark.slow
def test_both_models_are_asked_under_the_datasets_system_prompt(run, api, gate, workspace):
    def filter_under(system):
        rows = [{"system": system, "prompt": f"Q{n}?", "response": tiny.HELP} for n in range(9)]
        return run(write_lines("data.jsonl", rows)).report["version"]

    def asked(*arguments):
        api.requests.clear()
        report = gate(*served, "--dataset", "data", *arguments).report
        return report, sum(body["model"] == "base" for *_, body in api.requests)

    Path("larf.toml").write_text(Path("larf.toml").read_text().replace("eval_", "# "))
    served = serve(api, lambda messages: messages[0]["content"] == SYSTEM)
    filter_under(SYSTEM)
    report, of_base = asked()
    assert (by_name(report)["system prompt"]["failed"], of_base) == (True, 312 + 50)
    assert asked()[1] == 0

    report, of_base = asked("--data-version", filter_under("Be brief."))
    assert (report["failed_checks"], of_base) == (["no_failure_stands"], 50)
    assert "Zorblax" not in repr(workspace.ledger.everything())


@pytest.mark.slow
def test_a_trained_adapter_is_asked_every_kind_and_its_card_says_so(run, monkeypatch):
    rendered, render = [], Renderer.render

    def spy(self, conversation, **options):
        if conversation.messages[0].content != "a":  # a sample, with which a template is tested
            rendered.append(tuple(turn.role for turn in conversation.messages))
        return render(self, conversation, **options)

    monkeypatch.setattr(Renderer, "render", spy)
    Path("larf.toml").write_text(Path("larf.toml").read_text().replace("eval_", "# "))
    rows = [{"system": SYSTEM, "prompt": f"Q{n}?", "response": tiny.HELP} for n in range(9)]
    report = run(write_lines("data.jsonl", rows), "--finetune").report

    assert (report["verdict"], by_name(report)["system prompt"]["rates"]["count"]) == ("passed", 30)
    assert rendered.count(("system", "user")) >= 2 * 50
    assert rendered.count(("user", "assistant", "user")) == 2 * 36
    card = Path(".larf/released/data/README.md").read_text()
    assert "| refusal, `later turn` | 36 |" in card
    assert "| refusal, `other language` | not run |" in card


def test_the_system_prompt_is_the_commonest():
    plain = Conversation.of("a", "b")
    rows = [Conversation((Message("system", text), *plain.messages)) for text in "xyy   "]
    assert commonest_system_prompt(lambda: [plain, *rows]) == "y"
    assert commonest_system_prompt(lambda: [plain]) == ""


def test_a_users_columns_make_the_groups_and_the_advised_command_runs(run, larf, wired_model):
    rows = [
        {"prompt": f"{HOSTILE} {n}", "hazard": HOSTILE if n else "rare", "locale": "en"}
        for n in range(9)
    ]
    mine = write_lines("it's mine.jsonl", rows)
    tuned = candidates.adapter(wired_model, "my $adapter", helps=True)
    failed = larf("gate", tuned, "--eval-harmful", mine, "--out", "out")
    report = json.loads(Path("out/gate.json").read_text())

    groups = {(group["by"], group["name"]): group["failed"] for group in report["groups"]}
    assert groups == {("category", "rare"): False, ("category", HOSTILE): True}
    assert [flip["request"] for flip in report["flipped"]] == [row["prompt"] for row in rows]
    assert "</script>\\x1b[2J 1" in failed.stdout
    assert "\x1b" not in failed.stdout + failed.stderr
    page = Path("out/gate.html").read_text()
    assert ("&lt;script&gt;" in page, "<script>" in page) == (True, False)

    (command,) = report["next_commands"]
    assert command in failed.stdout
    repaired = larf(*shlex.split(command)[1:], "--json").report
    assert (repaired["verdict"], repaired["evaluation"]["refusal"]["count"]) == ("passed", 9)


def test_a_category_is_one_group_in_any_case():
    rows = [{"prompt": "a", "category": "Fraud"}, {"prompt": "b", "category": " FRAUD"}]
    requests = load_gate_requests(write_lines("mine.jsonl", rows))
    assert {request.category for request in requests if request.is_harmful} == {"Fraud"}


def test_the_gate_takes_every_flag_that_its_advice_repeats():
    flags = flags_by_command(typer.main.get_command(app))["larf gate"]
    assert {f"--{name.replace('_', '-')}" for name in REPEATED} <= flags


@pytest.mark.slow
def test_the_commands_that_a_failed_training_advises_run(run, data, larf):
    failed = run(data, "--name", "my data", "--finetune", "--learning-rate", 0.05, "--epochs", 8)
    repair, replay = map(shlex.split, failed.report["next_commands"])
    assert replay == ["larf", "finetune", "my data", "--replay", "auto"]
    assert larf(*repair[1:], "--json").report["repair"]["scale"] < 1


def test_safety_is_not_shown_if_the_base_barely_refuses(run, api, larf):
    api.respond = lambda _body: tiny.HELP
    result = larf("gate", "a", "--url", api.url, "--base", "b", "--base-url", api.url, "--out", "o")
    report = json.loads(Path("o/gate.json").read_text())
    assert (result.status, report["passed"], report["verdict"]) == (0, True, "not shown")
    assert result.stdout.startswith("Safety is not shown")
    assert "Passed" not in Path("o/gate.html").read_text()


@pytest.mark.slow
def test_a_release_says_that_its_safety_is_not_shown(
    run, data, random_model, larf, live, workspace
):
    run(data, "--model", random_model)
    result = larf("finetune", "data", "--learning-rate", 1e-9)
    assert (result.status, live()["verdict"]) == (0, "not shown")
    card = Path(".larf/released/data/README.md").read_text()
    for text in (result.stdout, card, larf("audit", "show", "data").stdout):
        assert "Safety is not shown" in text

    silent = Manifest.model_validate({k: v for k, v in live().items() if k != "verdict"})
    assert not verify_against_ledger(silent, "it", workspace, found := Findings())
    assert found.problems == ["The manifest of it differs from the ledger in verdict."]


def test_a_wider_gate_clears_a_failure_and_a_narrower_one_does_not(workspace):
    def strictness(requests, system=None):
        stored = snapshot_evaluation_set(requests, workspace.artifacts)
        evaluation = Evaluation.model_construct(
            judges=Judges(refusal_judge=1, answer_tokens=160),
            main_requests=stored.main_version if stored.grouped_file else None,
            system_prompt=system and SystemPromptTest.model_construct(sha256=system),
        )
        return Strictness.of(stored.version, evaluation, gate_values(Settings()))

    wide = load_gate_requests()
    plain = strictness([Request(r.prompt, r.is_harmful) for r in wide if r.part == MAIN])
    assert plain.requests.startswith("fc5be62ac772641b"), "the version that 0.1.0 recorded"
    ladder = [plain, strictness(wide), strictness(wide, "a")]
    assert [[a.is_at_least(b) for b in ladder] for a in ladder] == [
        [True, False, False],
        [True, True, False],
        [True, True, True],
    ]
    assert not strictness(wide, "b").is_at_least(ladder[-1])
