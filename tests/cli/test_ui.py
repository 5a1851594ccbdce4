"""`larf ui` as a real process: its webserver in Chromium, its daemon, and its end."""

import re
import signal
import socket
import subprocess
from pathlib import Path
from unittest.mock import Mock

import dagster as dg
import pytest
from playwright.sync_api import expect

from larf_dagster.runner.instance import open_instance
from tests.files import example_rows, read_lines, write_lines
from tests.ui import LARF, eventually


def finished_runs(workspace):
    with open_instance(workspace) as instance:
        runs = instance.get_runs(ascending=True)
    return runs if all(run.is_finished for run in runs) else []


def launch(page, url, partition):
    page.goto(url)
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_role("menuitem", name=partition).or_(
        page.get_by_test_id(f"menu-item-{partition}")
    ).first.click()
    page.get_by_text("Launch runs to materialize").click()
    page.get_by_role("button", name=re.compile("Launch 1 run|Launch$")).click()
    page.get_by_text("Launched run").wait_for()


@pytest.mark.slow
def test_a_newcomer_filters_the_example_and_is_told_what_to_mend(page, ui, workspace):
    launch(page, f"{ui.url}/asset-groups", "example")
    (run,) = eventually(lambda: finished_runs(workspace))
    printed = Path("ui.log").read_text()
    assert run.is_success
    assert not {"base_evaluation", "finetuned_adapter"} & set(workspace.ledger.latest("example"))
    assert printed.count("Reading 200 rows") == 1
    assert printed.count("To train, materialize the job finetune_dataset") == 1

    page.goto(f"{ui.url}/assets/filtered_dataset")
    expect(page.get_by_text("Row count").locator("..")).to_have_text("Row count160")
    expect(page.get_by_text("Version 1: 160 of 200 rows kept, with drop 0.2.")).to_be_visible()
    expect(page.get_by_text(str(workspace.outbox / "example" / "report.html"))).to_be_visible()
    page.screenshot(path="filtered.png")
    page.goto(f"{ui.url}/assets/samples?view=checks")
    expect(page.get_by_text("Succeeded")).to_have_count(3)
    expect(page.get_by_text("Skipped")).to_have_count(1)  # it is not KTO data
    expect(page.get_by_text("at most 0.05", exact=True)).to_be_visible()
    for asset, plot in [
        ("layer_sensitivity", "layer sensitivity"),
        ("filtered_dataset", "score histogram"),
    ]:
        page.goto(f"{ui.url}/assets/{asset}")
        page.get_by_text("[Show Markdown]").first.click()
        expect(page.get_by_role("img", name=plot)).to_have_js_property("naturalWidth", 640)

    (filter_page,) = re.findall(r"^filter +(\S+)$", printed, re.MULTILINE)
    page.goto(filter_page)
    page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
    page.get_by_placeholder("Partition").click()
    page.get_by_role("menuitem", name="example").click()
    page.get_by_text("drop: '(unchanged)'").click()  # choosing a partition adds the quotes
    page.keyboard.press("End")  # the side panel follows keys, and not clicks
    expect(page.get_by_text("The share of scored rows to remove").first).to_be_attached()
    for _ in "'(unchanged)'":
        page.keyboard.press("Backspace")
    page.keyboard.insert_text("2")
    page.screenshot(path="launchpad.png")
    page.get_by_role("dialog").get_by_text("Materialize", exact=True).click()
    _, run = eventually(lambda: len(runs := finished_runs(workspace)) == 2 and runs)
    page.goto(f"{ui.url}/runs/{run.run_id}?logs=type:STEP_FAILURE")
    expect(page.get_by_text("Bad setting drop: give auto or a number").first).to_be_visible()
    expect(page.get_by_text("Stack Trace")).to_have_count(0)
    page.screenshot(path="mistake.png")

    # Named as a command names it, so that the sensor leaves it to us.
    bad = write_lines("bad.jsonl", [*example_rows(5), "{"]).absolute()
    open_instance(workspace, workspace.datasets.register("bad", str(bad)).key).dispose()
    launch(page, filter_page, "bad")
    *_, run = eventually(lambda: finished_runs(workspace))
    assert run.is_failure

    for path in ("assets/samples?view=checks", f"runs/{run.run_id}?logs=type:STEP_FAILURE"):
        page.goto(f"{ui.url}/{path}")
        message = page.get_by_text(
            "share invalid: 0.1667 (expected at most 0.05). Row 5: not valid"
        )
        expect(message).to_contain_text(re.compile("allow more with `?max_invalid_share"))
        expect(page.get_by_text("Stack Trace")).to_have_count(0)
    page.screenshot(path="failed.png")
    assert not {"filtered_dataset", "finetuned_adapter"} & set(workspace.ledger.latest("bad"))
    assert [path.name for path in workspace.outbox.glob("[!.]*")] == ["example"]
    assert ui.stop(signal.SIGINT) == (0, [])


@pytest.mark.slow
def test_the_daemon_filters_a_dropped_file_and_then_only_its_new_rows(ui, larf, workspace, data):
    dropped, kept = workspace.inbox / "chat.jsonl", workspace.outbox / "chat" / "kept.jsonl"
    write_lines(dropped, example_rows(60)[40:])
    beside = subprocess.Popen([*LARF, "run", data], stdout=subprocess.DEVNULL)
    eventually(kept.exists)
    with dropped.open("a") as file:
        file.write(write_lines("more.jsonl", example_rows(65)[60:]).read_text())
    eventually(lambda: len(read_lines(kept)) == 20)
    runs = eventually(lambda: finished_runs(workspace))

    assert (beside.wait(), [run.is_success for run in runs]) == (0, [True] * 3)
    scorings = workspace.ledger.history("chat", "sample_scores")
    assert [made.result["scored"] for made in scorings] == [20, 5]
    assert workspace.ledger.latest("chat")["dataset_changes"].result["number"] == 2
    scans = [workspace.ledger.history(key, "layer_sensitivity")[0] for key in ("chat", "data")]
    assert sorted(scan.reused for scan in scans) == [False, True], "one waited for the other"
    with open_instance(workspace) as instance:
        assert instance.all_logs(
            runs[-1].run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION
        )

    assert "already running" in larf("ui").stderr
    assert "no login" not in Path("ui.log").read_text()
    assert ui.stop(signal.SIGTERM) == (0, [])


def test_a_dotenv_that_names_another_home_is_refused(larf):
    Path(".env").write_text("DAGSTER_HOME=/elsewhere")
    assert "take DAGSTER_HOME out of it" in larf("ui").stderr


def test_a_taken_port_is_named(larf):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = larf("ui", "--port", taken.getsockname()[1])
    assert (result.status, "address already in use. Try --port." in result.stderr) == (2, True)


def test_another_host_is_warned_about(larf, monkeypatch):
    """Nothing is started, and nothing listens."""
    monkeypatch.setattr("larf_dagster.cli.ui._bindable_address", lambda host, _: host)
    monkeypatch.setattr("larf_dagster.cli.ui.sync_datasets", Mock(side_effect=KeyboardInterrupt))
    assert "Dagster has no login" in larf("ui", "--host", "0.0.0.0").stderr
