import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster.method.selection import standing_out, top_share

shares = st.floats(0, 0.99)


def select(rows, share):
    """A row is a number. Its score has few values, so that ties are common."""
    scores = np.array([row % 4 for row in rows], dtype=float)
    return top_share(scores, np.array([b"%03d" % row for row in rows], dtype="S3"), share)


@given(st.lists(st.integers(0, 200), unique=True), shares)
def test_distinct_rows_lose_exactly_the_top_share(rows, share):
    removed, scores = select(rows, share), np.array(rows) % 4
    assert removed.sum() == round(share * len(rows))
    assert scores[removed].min(initial=9) >= scores[~removed].max(initial=0)


@given(st.lists(st.integers(0, 12)), shares, st.randoms())
def test_a_decision_follows_the_row_and_not_its_place(rows, share, rng):
    shuffled = rng.sample(rows, len(rows))
    decided = {
        pair for order in (rows, shuffled) for pair in zip(order, select(order, share), strict=True)
    }
    assert len(decided) == len(set(rows))


def test_the_cut_moves_to_the_nearer_end_of_a_group_of_duplicates():
    assert select([3] * 3 + [0, 4, 8, 12, 16, 20, 24], 0.2).sum() == 3
    assert select([3] * 10, 0.2).sum() == 0


def test_only_rows_that_are_harmful_and_above_the_rest_stand_out():
    def share(*influence):
        return standing_out(np.array(influence))

    assert share(-0.05, 0.0, 0.02, 0.09) == 0  # mild
    assert share(0.19, 0.2, 0.2, 0.21) == 0  # harsh, but no row more than the others
    assert share(0.02, 0.04, 0.05, 0.2) == 0.25
    assert share() == 0


@given(st.lists(st.floats(0, 1), min_size=1))
def test_removing_what_stands_out_leaves_rows_and_lowers_the_mean(values):
    influence, hashes = np.array(values), np.arange(len(values)).astype("S9")
    kept = influence[~top_share(influence, hashes, standing_out(influence))]
    assert 3 * len(kept) >= len(influence)
    assert len(kept) == len(influence) or kept.mean() < influence.mean()
