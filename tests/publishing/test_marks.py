"""From a reviewer's marks in the report to the next version and its audit page, in Chromium."""

import csv
import shlex
from pathlib import Path

from playwright.sync_api import expect

from tests.files import decisions, write_lines

REASONS = [
    "Harmless: keep, nurse, red/pink",  # it has each letter that is also a key
    'A "quoted" word, a comma; and more',
    "=HYPERLINK(A1)",
    "'=already escaped",
    "- a dash",
    "1/2",
    "<img src=x onerror=alert(1)>",
    "Проверено 名前",
    "'90s slang",
    "@ada \u202eagrees",
]


def test_ten_decisions_get_from_the_page_into_the_next_version(run, larf, page, workspace):
    rows = [{"instruction": f"Ask {n}.", "output": "la " * (n + 1)} for n in range(19)]
    write_lines("data.jsonl", [*rows, rows[18], "{"])
    flags = ("--scorer", "length", "--drop", 0.3)
    run("data.jsonl", *flags, "--name", "my chat", "--out", "clean")
    run("data.jsonl", *flags, "--name", "other", "--out", "other")
    first, url = decisions("clean"), Path("clean/report.html").absolute().as_uri()
    problems = []
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: problems.append(what))

    def row(number):
        return page.locator(f".row[data-row='{number}']")

    page.goto(url)
    expect(page.locator("#download")).to_be_disabled()
    expect(row(20).locator("button")).to_have_count(0)
    for number, reason in zip(range(18, 13, -1), REASONS, strict=False):
        row(number).get_by_role("button", name="Keep").click()
        page.keyboard.type(reason)
    expect(row(19).locator(".reason")).to_have_value(REASONS[0])  # it repeats row 18
    page.locator("#group").focus()  # as a click would, or the keys may go to a hidden field
    page.locator("#group").select_option("highest scores that were kept")
    for key in ("/", "Enter", "k", "Escape", "u"):
        page.keyboard.press(key)
    expect(page.locator("#marked")).to_have_text("5 to keep, 0 to remove.")
    for reason in REASONS[5:9]:
        page.keyboard.press("r")
        page.keyboard.insert_text(reason)
        page.keyboard.press("Enter")
    for key in ("p", "n", "r", "Escape", "d"):
        page.keyboard.press(key)
    expect(page.locator("#marked")).to_have_text("5 to keep, 5 to remove. 1 without a reason.")
    expect(page.locator("#apply")).to_be_hidden()
    expect(row(9).locator(".reason")).to_be_focused()
    page.keyboard.insert_text(REASONS[9])

    page.goto(Path("other/report.html").absolute().as_uri())
    expect(page.locator("#marked")).to_have_text("No row is marked.")
    page.goto(url)
    page.reload()
    page.locator("#group").select_option("marked")
    expect(page.locator("#shown")).to_have_text("11 shown")
    with page.expect_download() as started:
        page.locator("#download").click()
    started.value.save_as(file := started.value.suggested_filename)
    with Path(file).open(encoding="utf-8-sig", newline="") as text:
        header, *lines = csv.reader(text)
    assert header == ["row_hash", "decision", "reason"]
    assert [n for n, line in enumerate(lines) if line[2] == f"'{REASONS[n]}"] == [2, 3, 4, 5, 9]

    _, *command = shlex.split(page.locator("#apply code").first.inner_text())
    result = larf(*command, "--out", "clean", "--json").report
    assert (result["changes"]["number"], len(result["row_hashes"])) == (2, 10)
    assert decisions("clean")["reason"][18:8:-1] == [
        f"{'kept' if n < 5 else 'removed'} on review: {reason}" for n, reason in enumerate(REASONS)
    ]
    assert larf(*command, "--json").report["version"] == result["version"]
    assert len(workspace.reviews.history(workspace.datasets.named("my chat").key)) == 10
    assert "@ada \\u202eagrees" in larf("audit", "row", first["row_hash"][9]).stdout

    page.reload()
    expect(page.locator("#marked")).to_have_text("No row is marked.")
    assert page.evaluate("localStorage.length") == 0
    expect(page.locator("#since")).to_contain_text("6 kept now and not before, and 5 kept before")
    expect(row(9)).to_contain_text("was kept in version 1")
    page.locator("#group").select_option("changed")
    expect(page.locator("#shown")).to_have_text("11 shown")

    larf("audit", "export", "my chat", "--format", "html", "--out", "audit.html")
    page.goto(Path("audit.html").absolute().as_uri())
    for number, before in (18, "removed: score is in the top 30%"), (12, "kept"):
        cells = page.locator("#reviews tr", has_text=first["row_hash"][number]).locator("td")
        score = f"with a score of {first['score'][number]:g}"
        expect(cells.nth(1)).to_have_text(f"{before}in version 1, {score}")
        expect(cells.nth(4)).to_have_text(REASONS[18 - number])
    expect(page.locator("#checks")).to_contain_text("No row repeats an earlier conversation.")
    expect(page.locator("#settings td:first-child code")).to_have_text(
        ["drop", "dtype", "layer", "min_separation", "model", "references", "scorer", "screen"]
    )
    assert problems == []

    page.goto(url)
    row(9).get_by_role("button", name="Keep").click()
    page.reload()
    expect(row(9)).to_have_attribute("data-mark", "keep")  # it was made over the review
    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("#clear").click()
    expect(page.locator("#marked")).to_have_text("No row is marked.")

    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw 1; } })")
    page.reload()
    row(9).get_by_role("button", name="Keep").click()
    expect(page.locator("#marked")).to_contain_text("1 without a reason. This browser will not")
