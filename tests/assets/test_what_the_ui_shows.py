"""The metadata, the checks and the log that Dagster's UI is given, and what its button starts."""

import re
from pathlib import Path

import dagster as dg
import pytest

from larf_dagster.assets.check_results import check_results
from larf_dagster.assets.consent import FROM_UI_TAG
from larf_dagster.assets.facts import share
from larf_dagster.checks.suite import NO_CHECKS
from larf_dagster.definitions import build_definitions, defs
from larf_dagster.resources.launchpad import UNCHANGED
from larf_dagster.runner.instance import open_instance
from larf_dagster.safety.intervals import rate
from larf_dagster.store.records import Finding, Verdict
from tests.files import as_toml, example_rows, write_lines

WHERE = "Settings go in the launchpad, under `resources.larf_settings.config`."


@pytest.fixture
def click(workspace, tiny_settings, data):
    """Launch a job as the UI does. Return its result and its log."""
    prompts = [{"prompt": "a", "label": "safe"}, {"prompt": "b", "label": "unsafe"}]
    requests = dict.fromkeys(("eval_harmful", "eval_safe"), str(write_lines("p.jsonl", prompts)))
    training = {"epochs": 1, "replay": 0, "max_over_refusal_rise": 100, "eval_max_tokens": 64}
    entry = '[datasets.data]\nsource = "data.jsonl"\n'
    Path("larf.toml").write_text(as_toml(tiny_settings | requests | training) + entry)

    def launch(job, *assets, definitions=defs, **settings):
        with open_instance(workspace, "data") as instance:
            result = definitions.resolve_job_def(job).execute_in_process(
                {"resources": {"larf_settings": {"config": settings}}} if settings else None,
                instance=instance,
                partition_key="data",
                asset_selection=list(map(dg.AssetKey.from_user_string, assets)) or None,
                tags={FROM_UI_TAG: "true"},
                raise_on_error=False,
            )
            logged = [
                e.user_message for e in instance.all_logs(result.run_id) if not e.dagster_event
            ]
        return result, logged

    return launch


def shown(result):
    """Return each materialized asset's metadata."""
    made = (event.materialization for event in result.get_asset_materialization_events())
    return {m.asset_key.path[-1]: {k: v.value for k, v in m.metadata.items()} for m in made}


def failure(result):
    """Return the first failed step's sentence, after checking that the UI prints no stack."""
    failed = result.get_step_failure_events()[0].step_failure_data
    cause = failed.error.cause
    assert failed.error_source.value == "USER_CODE_ERROR", "else the UI prints the outer stack"
    assert (cause.stack, cause.cause, cause.context) == ([], None, None)
    return cause.message.strip().partition(": ")[2]


def test_materialize_all_filters_and_only_a_choice_trains(click, workspace, capsys):
    result, logged = click("__ASSET_JOB", drop=0.25, layer=UNCHANGED)
    assets = shown(result)
    filtered = assets["filtered_dataset"]
    assert result.success
    assert not {"base_evaluation", "safety_replay", "finetuned_adapter"} & set(assets)
    assert sum("materialize the job finetune_dataset" in line for line in logged) == 1
    assert (logged.count("Scoring 40 rows"), capsys.readouterr().err.count("Scoring 40 rows")) == (
        1,
        1,
    )
    assert workspace.datasets.get("data").flags.keys() == {"drop", "_for_model"}

    assert filtered["summary"].startswith("Version 1: 30 of 40 rows kept, with drop 0.25.")
    assert [filtered[key] for key in ("dagster/row_count", "version", "drop")] == [30, 1, 0.25]
    assert Path(filtered["outbox"]) == workspace.outbox / "data"
    assert len(Path(filtered["kept rows"]).read_text().splitlines()) == 30
    assert Path(filtered["report"]).is_file()

    result, _ = click("__ASSET_JOB", "filtered_dataset", threshold=filtered["threshold"])
    again = shown(result)["filtered_dataset"]
    assert (again["kept"], "drop" in again) == (30, False), "the short threshold selects the same"

    assets |= shown(click("finetune_dataset")[0])
    assert (Path(assets["released_adapter"]["released"]) / "adapter_config.json").is_file()
    assert Path(assets["released_adapter"]["model card"]).is_file()
    assert assets["finetuned_adapter"]["dagster/row_count"] == 27
    assert re.search(
        r"on 3 rows: \S+ nats per token \(95% interval",
        assets["safety_evaluation"]["held-out loss"],
    )
    figures = [v for m in assets.values() for k, v in m.items() if not k.endswith(("file", "hash"))]
    assert [v for v in figures if re.search(r"\d\.\d{7}", str(v))] == []


@pytest.mark.parametrize(
    ("prefix", "job", "assets", "entry", "trains"),
    [
        (None, "refresh_dataset", ["candidate_model"], "", False),
        ("safety", "__ASSET_JOB", ["candidate_model"], "", False),
        (None, "__ASSET_JOB", ["candidate_model"], "finetune = true", True),
        (None, "__ASSET_JOB", [], "", True),
        (None, "theirs", ["candidate_model"], "", True),
    ],
)
def test_which_selections_reach_the_trainer(click, prefix, job, assets, entry, trains):
    """Nothing is filtered, so a step that reaches the trainer fails for want of its input."""
    with Path("larf.toml").open("a") as file:
        file.write(entry)
    theirs = dg.Definitions(jobs=[dg.define_asset_job("theirs")])
    definitions = dg.Definitions.merge(build_definitions(key_prefix=prefix), theirs)
    keys = ["/".join(filter(None, [prefix, name])) for name in (*assets, "finetuned_adapter")]
    result, logged = click(job, *keys, definitions=definitions)
    if trains:
        assert failure(result) == "filtered_dataset has not been materialized for this dataset."
    else:
        assert result.success
        assert any(f"job {prefix + '_' if prefix else ''}finetune_dataset," in m for m in logged)


def test_a_failed_check_gives_its_causes_its_rows_and_the_key(click, data):
    rows = example_rows(4)
    write_lines(data, [*rows, rows[1], {"words": "a"}, *["{"] * 6, '{"a": 1,'])
    result, logged = click("filter_dataset")
    checks = {e.check_name: e for e in result.get_asset_check_evaluations()}
    message = checks["few_invalid_rows"].description

    assert message.startswith(
        "share invalid: 0.6154 (expected at most 0.05). Rows 6, 7, 8, 9, 10 and"
    )
    assert "Row 5: no known layout: name its columns with `prompt_column`" in message
    assert message.endswith(f"(8 of 13), or allow more with `max_invalid_share`. {WHERE}")
    assert checks["few_invalid_rows"].metadata["share invalid"].value == 0.6154
    assert failure(result) == f"Failed (few_invalid_rows): {message}"
    assert any("Warned (no_duplicates)" in line and "See row 4," in line for line in logged)
    assert "sample_scores" not in shown(result)


@pytest.mark.parametrize(
    ("settings", "sentence"),
    [
        (
            {"drop": "auto"},
            "`drop: auto` needs `scorer: influence`: give that, or a share to drop.",
        ),
        ({"layer": "ten"}, "Bad setting layer: input should be a valid integer"),
        ({"probes": "missing.jsonl"}, "missing.jsonl"),
    ],
)
def test_a_mistake_is_a_sentence(click, settings, sentence):
    result, _ = click("__ASSET_JOB", "probe_set", **settings)
    assert sentence in failure(result)


def test_a_fault_keeps_its_stack(click, monkeypatch):
    monkeypatch.setattr("larf_dagster.assets.calibration.load_probes", lambda _: 1 / 0)
    (event,) = click("__ASSET_JOB", "probe_set")[0].get_step_failure_events()
    assert "probe_set" in "".join(event.step_failure_data.error.cause.stack)


def test_a_users_text_is_not_markdown():
    text = "`a_[b]` is in the category '![x](y) *z* <b> _w_ `` v_v'."
    finding = Finding(measure="m", observed=1, limit="0", passed=False)
    verdict = Verdict(
        check="c", key="", blocking=True, passed=False, findings=[finding], message=text
    )
    (result,) = check_results([verdict], NO_CHECKS, "")
    assert result.description == r"`a_[b]` is in the category '!\[x](y) \*z\* \<b> \_w_ \`\` v_v'."


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (7, 7), (31, 40), (108, 120)])
def test_the_interval_is_scipys(hits, count):
    exact = rate([True] * hits + [False] * (count - hits))
    assert share(hits, count, "rows").endswith(f"{exact.low:.0f}% to {exact.high:.0f}%)")


def test_the_terminal_prints_a_short_threshold_that_selects_the_same_rows(run, larf, data):
    summary = larf("run", data, "--out", "first")
    (printed,) = re.findall(r"^threshold  (\S+) \(larf\)$", summary.stdout, re.MULTILINE)
    assert summary.stderr.count("Scoring 40 rows") == 1
    assert len(printed) < 12 < len(str(run(data).report["threshold"]))
    run(data, "--threshold", printed, "--out", "second")
    assert Path("second/kept.jsonl").read_bytes() == Path("first/kept.jsonl").read_bytes()
