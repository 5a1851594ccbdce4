"""The reviews file, and ledgers that exchange it, with no run."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from larf_dagster.audit.forget import forget_rows
from larf_dagster.audit.sharing import share, take_in
from larf_dagster.basics.errors import InputError
from larf_dagster.settings.config import Config
from larf_dagster.store.reviews_file import Line, ReviewsFile
from larf_dagster.store.workspace import Workspace

A, B, C = (digit * 64 for digit in "abc")
FILE = Path("reviews.txt")


def naming(file):
    return Config(Path("larf.toml"), {"reviews_file": str(file)})


def in_force(workspace):
    reviews = {r.row_hash: r.decision for r in workspace.reviews.latest("data")}
    return reviews, workspace.ledger.barred_rows()


@pytest.fixture
def text(workspace, larf):
    """Start a file from a ledger that has a review and a deletion request for two rows."""
    workspace.reviews.record("data", [A], "keep", "Asked by NAME.")
    forget_rows([B, C], "Ticket 7731", False, workspace)
    Path("larf.toml").write_text(f'reviews_file = "{FILE}"')
    assert "`larf sync --create`" in larf("sync").stderr
    assert larf("sync", "--create", "--json").report["added"] == {"reviews": 1, "bars": 2}
    return FILE.read_text()


def test_it_holds_hashes_and_no_reason_or_name(text, workspace, larf):
    lines = [line.split() for line in text.splitlines() if not line.startswith("#")]
    assert lines == sorted(lines)
    assert [(row, word, *rest) for row, word, _, *rest in lines if word != "seal"] == [
        (A, "keep", "data"),
        (B, "forget"),
        (C, "forget"),
    ]
    forget_rows([B], "Once more", False, workspace)
    report = larf("sync", "--json").report
    assert report["added"] == report["recorded"] == {"reviews": 0, "bars": 0}
    assert FILE.read_text() == text


def test_it_reads_the_same_however_it_was_saved_and_names_any_damage(text):
    clean, lines = ReviewsFile.read(FILE).lines, text.splitlines()
    for saved in ("\ufeff" + "\r\n\r\n".join(lines), "\n".join(lines[::-1] * 2).replace(" ", "\t")):
        FILE.write_bytes(saved.encode())
        assert ReviewsFile.read(FILE).lines == clean

    for damaged, message in [
        (b"", "was emptied"),
        (text.encode("utf-16"), "not UTF-8"),
        (f"{text}<<<<<<< HEAD\n".encode(), "line 7 is the mark of a merge conflict"),
        (text[:-5].encode(), "line 6 is damaged"),
        (f"{text}{A} keep 2026-13-01T00:00:00Z data".encode(), "line 7 is damaged"),
        (text.replace(" data", " data because").encode(), "is damaged"),
        (text.replace(B, "d" * 64).encode(), "lost or changed a `forget` line"),
    ]:
        FILE.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            ReviewsFile.read(FILE)


def test_a_deleted_line_lifts_no_bar_and_can_be_restored(text, workspace, larf, capsys):
    def without(*words):
        kept = (line for line in text.splitlines() if set(words).isdisjoint(line.split()[:2]))
        FILE.write_text("\n".join(kept))

    take_in(naming(FILE), teammate := Workspace("teammate"))
    without(B)
    with pytest.raises(InputError, match="a bar cannot be lifted"):
        take_in(naming(FILE), Workspace("fresh"))
    assert (larf("sync").status, FILE.read_text()) == (0, text)

    without("forget", "seal", "keep")
    take_in(naming(FILE), teammate)
    assert "lacks 1 review and 2 bars of this workspace" in capsys.readouterr().err
    assert in_force(teammate) == in_force(workspace) == ({A: "keep"}, {B, C})
    share(naming(FILE), teammate)
    assert FILE.read_text() == text


def test_a_review_overrules_one_from_a_clock_that_is_ahead(workspace):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    ReviewsFile(FILE, frozenset([Line(A, "keep", tomorrow, "data")])).write()
    take_in(naming(FILE), workspace)
    workspace.reviews.record("data", [A], "remove", "Wrong.")
    share(naming(FILE), workspace)
    for each in (workspace, Workspace("fresh")):
        take_in(naming(FILE), each)
        assert in_force(each)[0] == {A: "remove"}


def test_after_any_merges_every_workspace_has_the_last_decisions():
    draw, files = random.Random(0), [Path(f"{name}.txt") for name in "ab"]
    homes = {file: Workspace(file.stem) for file in files}
    reviews, barred = {}, set()

    def merge_into(file):
        file.write_text("".join(each.read_text() for each in files))
        take_in(naming(file), homes[file])

    for file in files:
        ReviewsFile(file).write()
    for _ in range(16):
        file, row = draw.choice(files), draw.choice([A, B, C])
        act = draw.choice(["keep", "remove", "undo", "forget", "merge"])
        if act == "merge":
            merge_into(file)
        elif act == "forget":
            forget_rows([row], "Request", False, homes[file])
            barred.add(row)
        else:
            homes[file].reviews.record("data", [row], act, "Why")
            reviews[row] = act
        share(naming(file), homes[file])
    for file in files:
        merge_into(file)
    take_in(naming(files[0]), fresh := Workspace("fresh"))
    assert barred
    assert [in_force(each) for each in (*homes.values(), fresh)] == [(reviews, barred)] * 3


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("", "Name the file first"),
        ("reviews_file = true", "must be a file's name"),
        ('reviews_file = "larf.toml"', "is another kind of file"),
    ],
)
def test_sync_overwrites_no_other_file(toml, message, larf):
    Path("larf.toml").write_text(toml)
    result = larf("sync", "--create")
    assert (result.status, message in result.stderr) == (2, True)
    assert Path("larf.toml").read_text() == toml
