from larf_dagster.publishing import excerpts
from larf_dagster.publishing.excerpts import MOST_IN_A_ROW, Excerpt, fit_in_page


def test_a_long_prompt_is_cut_before_its_answer_and_many_turns_are_bounded():
    answer = ("assistant", "b" * 20_000)
    excerpt = Excerpt.of([("user", "a" * 90_000), answer])
    assert (excerpt.is_cut, excerpt.length, excerpt.parts[1]) == (True, 110_000, answer)
    assert abs(excerpt.size - MOST_IN_A_ROW) <= 1

    chatter = Excerpt.of([("user", "")] * 100_000)
    assert (chatter.is_cut, chatter.size <= MOST_IN_A_ROW) == (True, True)


def test_a_full_page_cuts_only_its_longest_rows(monkeypatch):
    rows = {size: Excerpt.of([("user", "a" * size)]) for size in (100, 2000, 9000, 30_000)}
    assert fit_in_page(rows) == rows

    monkeypatch.setattr(excerpts, "MOST_IN_THE_PAGE", 10_000)
    fitted = fit_in_page(rows).values()
    assert [excerpt.is_cut for excerpt in fitted] == [False, False, True, True]
    assert abs(sum(excerpt.size for excerpt in fitted) - 10_000) <= 2
