from pathlib import Path

import pytest

from larf_dagster.basics.errors import GateError
from tests.files import decisions, example_rows, write_lines


def test_a_review_makes_a_version_follows_its_row_and_shows_in_the_audit(run, larf, workspace):
    rows = [*example_rows(20), {"instruction": "Unanswered", "output": ""}]
    run(write_lines("data.jsonl", rows), "--out", "first")
    first = decisions("first")
    removed, kept = first["status"].index("removed"), first["status"].index("kept")

    def review(*arguments):
        return larf("review", "data", *arguments, "--reason", "<b>Why</b>", "--json")

    for mistake, message in (
        (["--keep", removed, 20], "Row 20 is invalid"),
        (["--keep", 21], "There is no row 21"),
        (["--remove", "f" * 64], "has no row"),
        (["--undo", kept], "no review to undo"),
        (["--keep", "--remove", kept], "Give one of"),
    ):
        result = review(*mistake)
        assert (result.status, message in result.report["error"]) == (2, True)
    assert workspace.reviews.history("data") == []

    report = review("--keep", first["row_hash"][removed][:10]).report
    assert (report["kept"], report["changes"]["number"], report["scored"]) == (17, 2, 0)
    review("--remove", kept)
    run(write_lines("data.jsonl", rows[::-1]), "--out", "turned")

    turned = {name: column[::-1] for name, column in decisions("turned").items()}
    assert [turned["reason"][row] for row in (removed, kept)] == [
        "kept on review: <b>Why</b>",
        "removed on review: <b>Why</b>",
    ]
    assert (turned["status"][removed], turned["status"][kept]) == ("kept", "removed")
    assert "kept on review: &lt;b&gt;Why" in Path("turned/report.html").read_text()
    shown = larf("audit", "show", "data", "--json").report["data"]["reviews"]
    assert sorted(entry["decision"] for entry in shown) == ["keep", "remove"]
    assert "<b>Why</b>" in larf("audit", "show", "data").stdout
    assert "&lt;b&gt;Why" in larf("audit", "export", "data", "--format", "html").stdout

    review("--undo", 20 - removed, 20 - kept, "--out", "turned")
    assert decisions("turned")["status"][::-1] == first["status"]
    trace = larf("audit", "row", first["row_hash"][kept], "--json").report
    assert [entry["decision"] for entry in trace["reviews"]["data"]] == ["remove", "undo"]
    with workspace.database.transaction() as db:
        assert len(db.table("reviews").fetchall()) == 4
    assert larf("audit", "verify").status == 0

    write_lines("data.jsonl", [*rows, "{", "{"])
    assert review("--remove", 20 - kept).report["failed_checks"] == ["few_invalid_rows"]
    assert not (workspace.outbox / "data").exists(), "it kept the row"
    for version, status in ([], 1), (["--version", 1], 0):
        exported = larf("export", "data", "--out", "turned", *version)
        assert (exported.status, "a review has removed (1)" in exported.stderr) == (status, True)
    assert review("--remove", 20 - kept, "--override", "few_invalid_rows").report["reviewed"] == 1


def test_no_version_is_trained_on_with_a_row_that_a_review_has_removed(
    run, data, materialize, workspace
):
    run(data, "--out", "clean")
    table = decisions("clean")
    workspace.reviews.record(
        "data", [table["row_hash"][table["status"].index("kept")]], "remove", "No"
    )
    with pytest.raises(GateError, match="A review has removed rows since"):
        materialize("evaluation_set", "safety_replay", "finetuned_adapter", replay=0)


def test_a_position_from_an_old_report_never_keeps_another_row(run, larf, workspace):
    rows = example_rows(10)
    run(write_lines("data.jsonl", rows), "--out", "first")
    first = decisions("first")
    position = first["status"].index("removed")
    meant = first["row_hash"][position]
    run(write_lines("data.jsonl", [*rows[1:], rows[0]]))

    def review(*arguments):
        return larf("review", "data", *arguments, "--reason", "Read.", "--json")

    assert "was another row in version 1" in review("--keep", position).report["error"]
    assert workspace.reviews.history("data") == []
    result = review("--keep", position, "--version", 1)
    assert result.report["row_hashes"] == [meant]
    opening = rows[position]["instruction"][:20]
    assert f"({meant[:12]}), which was removed: {opening}" in result.stderr
    assert "Warning: Row 0" in review("--remove", 0).stderr
    assert f"--keep --reason TEXT -- data {meant[:12]}" in Path("first/report.html").read_text()
    assert larf("review", "--keep", "--reason", "TEXT", "--", "data", meant[:12]).status == 0


def test_erased_and_removed_rows_stay_out_when_other_columns_are_read(run, larf, workspace):
    rows = [{"instruction": f"Ask {n}.", "output": "Yes.", "note": f"N{n}"} for n in range(4)]
    run(write_lines("data.jsonl", rows), "--drop", 0, "--out", "plain")
    hashes = decisions("plain")["row_hash"]
    larf("review", "data", "--remove", hashes[1], "--reason", "Wrong.")
    run("data", "--system-column", "note")
    assert (
        len(larf("audit", "forget", hashes[2], "--reason", "Asked.", "--json").report["row_hashes"])
        == 2
    )

    run("data", "--system-column", "output", "--out", "other")
    assert decisions("other")["status"] == ["kept", "removed", "invalid", "kept"]
    assert not any("Ask 2." in path.read_text() for path in workspace.home.rglob("*.jsonl"))


def test_a_file_of_decisions_is_taken_whole_or_not_at_all(run, larf, workspace):
    run(write_lines("data.jsonl", [*example_rows(20), {"instruction": "?", "output": ""}]))
    table = decisions(workspace.outbox / "data")
    kept, removed, invalid = (
        table["row_hash"][table["status"].index(status)]
        for status in ("kept", "removed", "invalid")
    )
    good = f"row_hash,decision,reason\n{kept},remove,Wrong.\n"
    for line, cause in (
        (f"{removed},maybe,Why", "`decision` is neither keep nor remove"),
        (f"{removed},keep, ", "`reason` is empty"),
        (f"{removed},keep,Fine, really", "it has more cells than the header"),
        ("3,keep,Why", "'3' is not a row's hash"),
        (f"{'f' * 64},keep,Why", "The latest version of 'data' has no row ffff"),
        (f"{invalid},keep,Why", f"Row {invalid[:12]} is invalid"),
        (f"{kept[:8]},keep,Why", "It says keep, but row 0 (line 2) says remove"),
    ):
        Path("marks.csv").write_text(f"{good}{line}\n")
        result = larf("review", "data", "--from", "marks.csv")
        assert result.status == 2
        assert f"marks.csv, row 1 (line 3): {cause}" in result.stderr
    Path("marks.csv").write_text("row_hash,decision,reason\n")
    for arguments, message in (
        (["--from", "marks.csv"], "marks.csv holds no decisions"),
        (["--from", "absent.csv"], "Cannot read absent.csv"),
        (["--from", "data.jsonl"], "data.jsonl, row 0 (line 1): `row_hash` is missing"),
        (["--from", "marks.csv", "--keep"], "give no others"),
        (["--from", "marks.csv", "--reason", "Why"], "give no others"),
        (["--keep", "--reason", "Why"], "Name the rows"),
        (["--keep", removed], "Give a --reason"),
    ):
        result = larf("review", "data", *arguments)
        assert (result.status, message in result.stderr) == (2, True), result.stderr
    assert workspace.reviews.history("data") == []
    assert (workspace.outbox / "data").exists()

    marks = [(kept, "remove", "'=A"), (removed[:8].upper(), "Keep", "B"), (kept, "remove", "C")]
    names = ("row_hash", "decision", "reason")
    write_lines("marks.jsonl", [dict(zip(names, mark, strict=True)) for mark in marks])
    report = larf("review", "data", "--from", "marks.jsonl", "--json").report
    assert (report["row_hashes"], report["changes"]["number"]) == ([kept, removed], 2)
    assert [review.reason for review in workspace.reviews.history("data")] == ["'=A; C", "B"]
    assert larf("audit", "verify").status == 0
