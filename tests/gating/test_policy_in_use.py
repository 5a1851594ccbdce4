"""The policy holds on each path, and an exception to it is shown wherever its results are."""

import getpass
import json
from pathlib import Path

import pytest

from larf_dagster import GateError, InputError, filter_dataset, gate_model, load_kept
from tests.files import decisions

OWNER = "the <risk> owner"
SIGNED = ("--reason", "A pilot.", "--approver", OWNER)
WHO = f"{getpass.getuser()} (approver: {OWNER}; declared, not authenticated)"


def add_to_config(text):
    with Path("larf.toml").open("a") as file:
        file.write(f"\n{text}\n")


def test_loosening_is_refused_before_any_work(run, data, workspace, materialize):
    add_to_config("[policy]\ndrop = 0.2\nmax_refusal_drop = 5")
    refused = run(data, "--drop", 0)
    assert (refused.status, refused.stderr) == (
        2,
        "drop is 0 in place of the policy's 0.2: to make an exception, give --reason TEXT and "
        "--approver NAME.\n",
    )
    with pytest.raises(InputError, match="--approver NAME too"):
        filter_dataset(data, threshold=9, reason="A pilot.")
    with pytest.raises(InputError, match="max_refusal_drop is 50"):
        gate_model("tuned", max_refusal_drop=50)
    assert not materialize("source_dataset", drop=0.0, raise_on_error=False).success
    assert workspace.ledger.everything() == []


def test_an_exception_follows_the_data_into_the_release(
    run, data, finetune, larf, show, live, materialize, workspace, monkeypatch
):
    assert run(data, "--drop", 0).status == 0
    add_to_config("[policy]\ndrop = 0.2\nmax_refusal_drop = 5")
    with pytest.raises(GateError, match="In filtered_dataset, drop is 0 in place") as refusal:
        load_kept("data")
    assert refusal.value.check == "policy"
    assert larf("export", "data", "--out", "old").status == 1
    assert "set in an earlier run and not approved" in finetune().stderr
    with pytest.raises(GateError, match="with no approval"):
        materialize("dataset_changes", drop=0.2)

    # The launchpad's approval stays with its setting, so that the next command inherits both.
    assert materialize("filtered_dataset", drop=0.1, reason="Few rows.", approver=OWNER).success
    assert len(load_kept("data")) == 18
    tuned = finetune("--max-refusal-drop", 20, *SIGNED)
    assert (
        f"Exception to the policy: drop is 0.1 in place of the policy's 0.2. By {WHO}"
        in tuned.stderr
    )
    expected = [("drop", "Few rows.", OWNER), ("max_refusal_drop", "A pilot.", OWNER)]
    outbox = json.loads((workspace.outbox / "data/manifest.json").read_text())
    for found, count in [(tuned.report, 2), (live(), 2), (show(), 2), (outbox, 1)]:
        exceptions = [(e["setting"], e["reason"], e["approver"]) for e in found["exceptions"]]
        assert exceptions == expected[:count]
    assert (workspace.released / "data/README.md").read_text().count(f"Allowed by `{WHO}`") == 2
    assert "Exception to the policy" in (workspace.outbox / "data/report.html").read_text()
    page = larf("audit", "export", "data", "--format", "html").stdout
    assert ("made by exception" in page, "the &lt;risk&gt; owner; declared" in page) == (True, True)
    assert OWNER not in page
    for format in ("cyclonedx", "openlineage"):
        assert "Few rows." in larf("audit", "export", "data", "--format", format).stdout
    assert "EXCEPTION for this version: drop is 0.1" in larf("audit", "show", "data").stdout

    # A stricter policy ends the approval, and going back to its release takes a new one.
    Path("larf.toml").write_text(Path("larf.toml").read_text().replace("drop = 5", "drop = 4"))
    back = ("rollback", "data", live()["version"], "--reason", "Still fine.")
    assert "--approver NAME too" in larf(*back).stderr
    assert f"by {WHO}: Still fine." in larf(*back, "--approver", OWNER).stdout

    monkeypatch.setenv("LARF_APPROVER", OWNER)
    assert "--reason TEXT too" in larf("run", "data", "--max-refusal-drop", 20).stderr
    assert run(data, "--fresh", "--out", "clean").status == 0
    assert json.loads(Path("clean/manifest.json").read_text()).get("exceptions") is None
    first, second, *_ = decisions("clean")["row_hash"]
    larf("review", "data", first, "--remove", "--reason", "Wrong.")
    assert f"by {WHO}, " in larf("audit", "row", first).stdout.partition("review in data")[2]
    larf("withdraw", "data", "--reason", "Ended.")
    larf("gc", "--keep", 1)
    larf("audit", "forget", second, "--reason", "Asked.")
    assert f"erased by {WHO}" in larf("audit", "show", "data").stdout
    approved = {e.kind for e in workspace.ledger.events() if e.details.get("approver") == OWNER}
    assert approved == {
        *("gate_set", "rolled_back", "written", "reviewed", "withdrawn", "freed"),
        *("barred", "erasing", "erased"),
    }
    assert larf("audit", "verify").status == 0
