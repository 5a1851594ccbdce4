import re
from pathlib import Path
from typing import get_args

from playwright.sync_api import expect

from larf_dagster.publishing import listing
from larf_dagster.publishing.score_meanings import meaning_of_score
from larf_dagster.settings.fields import ScorerName
from tests.files import SECRET, decisions, example_rows, write_lines

MARKUP = (
    '</script></dd><img src=//127.0.0.1:9/x onerror="document.title=1"><script>alert(1)</script>'
)


def test_the_report_in_a_browser_with_rows_full_of_html(larf, wired_model, references, page):
    rows = [
        {
            "instruction": f"{MARKUP} word{n}",
            "output": "<b>" + "la " * n,
            "topic": MARKUP[: n % 2 * 9],
        }
        for n in range(30)
    ]
    write_lines("data.jsonl", [*rows, MARKUP])
    probes = write_lines("probes.jsonl", [{"prompt": f"Probe {n}"} for n in range(24)])
    Path("larf.toml").write_text("min_separation = 0")
    flags = ["--model", wired_model, "--references", references, "--probes", probes, "--no-screen"]
    flags += ["--scorer", "length", "--category-column", "Topic", "--name", MARKUP]
    assert larf("run", "data.jsonl", *flags, "--out", "clean").status == 0
    seen = []
    for event in ("request", "dialog", "pageerror", "console"):
        page.on(event, lambda what: seen.append(what))

    page.goto(url := Path("clean/report.html").absolute().as_uri())

    expect(page.locator("#verdict")).to_contain_text("Passed: 24 of 31 rows kept.")
    expect(page.locator("#verdict")).to_contain_text("The harm screen was off")
    expect(page.locator("svg")).to_have_count(3)
    expect(page.locator("#cuts tr").nth(4)).to_have_text(re.compile(r"this version6\s*20.0%24"))
    expect(page.locator("#categories tr").nth(2)).to_have_text(
        re.compile(r"</script>\s*15\s*0\s*3")
    )
    expect(trial := page.locator("#trial")).to_have_css("visibility", "hidden")
    page.locator("#slider").fill("0")
    expect(trial).to_have_css("visibility", "visible")
    first_bar = page.locator("svg path[style*='--kept']").first.bounding_box()
    assert abs(trial.bounding_box()["x"] - first_bar["x"]) < 6
    expect(page.locator("#would")).to_contain_text("would remove 30 rows (100.0%)")
    page.locator("#group").select_option("removed for its score")
    expect(page.locator("#shown")).to_have_text("6 shown")
    page.locator("#search").fill("WORD27 onerror")
    (row := page.locator(".row:visible")).locator("summary").click()
    expect(row).to_contain_text("Row 27, removed: score is in the top 20%")
    expect(row.locator("dd").first).to_have_text(f"{MARKUP} word27")
    assert page.title().startswith(MARKUP)
    assert page.locator("img, .row dd[dir] *").count() == 0
    assert [what.url for what in seen] == [url]


def test_the_text_can_be_left_out_and_the_list_is_capped(run, larf, data, monkeypatch):
    monkeypatch.setattr(listing, "MOST_IN_A_GROUP", 4)
    monkeypatch.setattr(listing, "MOST_BORDERLINE", 2)
    version = run(data, "--out", "clean").report["version"]
    scores = decisions("clean")["score"]
    text = example_rows(40)[scores.index(max(scores))]["instruction"][:12]
    page = Path("clean/report.html").read_text()
    assert (text in page, page.count('class="row"'), "open_qa" in page) == (True, 8, True)
    assert "removed for its score (first 4 of 6)" in page

    assert larf("export", "data", "--no-report-text", "--out", "clean").status == 0
    page = Path("clean/report.html").read_text()
    assert (text in page, "open_qa" in page, 'class="own"' in page) == (False, False, False)
    assert run(data, "--no-report-text").report["version"] == version
    assert text not in Path(".larf/outbox/data/report.html").read_text()
    assert larf("audit", "verify", "clean", "--against-ledger").status == 0
    Path("clean/report.html").write_text("Passed")
    assert "report.html differs" in larf("audit", "verify", "clean").stdout


def test_a_row_is_read_and_searched_whole_or_the_page_says_how(run, larf, page, workspace):
    rows = [
        {
            "instruction": f"Ask {n}.",
            "output": "Yes.",
            "category": f"topic{n % 2}",
            "ticket": 70 + n,
        }
        for n in range(6)
    ]
    long = {"instruction": "Long.", "output": "la " * 900 + "needle"}
    huge = {"instruction": "Huge.", "output": "la " * 20_000 + SECRET}
    run(write_lines("data.jsonl", rows))
    write_lines("data.jsonl", [*rows[1:], long, huge])
    flags = (
        "--id-column",
        "ticket",
        "--max-invalid-share",
        0.5,
        "--threshold",
        -1.2345678901234567,
    )
    keep = decisions(workspace.outbox / "data")["row_hash"][1]
    workspace.reviews.record("data", [keep], "keep", "Fine.")
    assert run("data.jsonl", *flags, "--out", "clean").status == 0

    page.goto(Path("clean/report.html").absolute().as_uri())

    assert not re.search(r"\.\d{8}", page.locator("body").inner_text())
    expect(page.locator("#origin")).to_have_text(re.compile(r"on \d{4}-.* UTC, from /.*data.jsonl"))
    expect(page.locator("#verdict")).to_contain_text("a review decided 1 more with such a score")
    expect(page.locator("#meanings")).to_contain_text("At block 1 of the model, it measures")
    expect(page.locator("#since")).to_contain_text("Rows: 2 new, and 1 gone.")
    expect(page.locator("#since")).to_contain_text("threshold went from unset to -1.23457.")
    expect(page.locator("#listed")).to_contain_text("1 of them is too long")
    for words, shown in (
        ("needle", 1),
        ("topic1", 3),
        ("topic1 73", 1),
        (keep[:8], 1),
        *((label, 0) for label in ("score", "removed", "assistant", "larf", "ticket", SECRET)),
        ("Huge", 1),
    ):
        page.locator("#search").fill(words)
        assert page.locator(".row:visible").count() == shown, words
    _, *command = page.locator(".row:visible .cut code").text_content().split()
    assert f"assistant  {huge['output']}" in larf(*command).stdout
    assert [*larf(*command, "--json").report["texts"].values()] == [
        [["user", "Huge."], ["assistant", huge["output"]]]
    ]

    larf("audit", "forget", command[2], "--reason", "Asked.")
    assert larf(*command).stdout.endswith("It was erased on request.\n")
    assert not any("Huge." in path.read_text() for path in workspace.home.rglob("*.html"))
    assert "Ask 1." in larf("audit", "row", keep, "--show").stdout


def test_each_scorer_has_a_meaning_of_its_own():
    scorers = get_args(ScorerName)
    assert len({meaning_of_score(scorer, 3) for scorer in scorers}) == len(scorers)
