import numpy as np
import pyarrow as pa
import pytest

from larf_dagster.publishing.distribution import describe_scores
from larf_dagster.publishing.thresholds import Cut


@pytest.fixture
def decisions(workspace):
    def save(scores, **columns):
        statuses = np.where(np.array(scores) > 1, "removed", "kept")
        reasons = np.where(statuses == "removed", "score is high", "")
        table = pa.table({"score": scores, "status": statuses, "reason": reasons} | columns)
        artifacts = workspace.artifacts
        return artifacts.table(artifacts.save_table(table.schema, table.to_batches()))

    return save


def test_the_charts_are_small_repeatable_and_in_the_colours_of_the_page(decisions):
    scores = np.random.default_rng(0).normal(size=10_000)
    table = decisions(scores, answer_tokens=np.argsort(np.argsort(-scores)) + 1)

    first, second = describe_scores(table, 1), describe_scores(table, 1)

    assert first == second
    assert (first.dots, first.correlation) == (2000, pytest.approx(-1))
    assert len(markup := first.histogram + first.scatter) < 130_000
    assert not [text for text in (": #", "http", "font-family") if text in markup]


def test_one_row_has_no_correlation_and_an_old_version_has_no_scatter(decisions):
    assert describe_scores(decisions([0.5], answer_tokens=[7]), None).correlation is None
    assert describe_scores(decisions([0.5, 2.0]), 9).scatter is None


def test_the_thresholds_count_as_the_verdict_does_in_few_digits(decisions):
    line = 0.03251629992200732
    rows = [
        (0.9, "removed", "the answer looks harmful"),
        (0.8, "kept", "kept on review: Fine."),
        (0.7, "removed", "score is in the top 40%"),
        (line, "removed", "score is in the top 40%"),
        (line, "kept", None),
        (0.032512, "kept", None),
        (0.01, "removed", "removed on review: Wrong."),
        *[(-0.123456789, "kept", None)] * 3,
    ]
    scores, statuses, reasons = zip(*rows, strict=True)

    found = describe_scores(decisions(scores, status=statuses, reason=reasons), line)

    assert (found.threshold, found.decided_otherwise, found.tied) == ("0.032516", 2, 1)
    assert found.cuts == [
        Cut("0.9", removed=0, kept=8),
        Cut("0.8", removed=0, kept=8),
        Cut("0.7", removed=1, kept=7),
        Cut("0.032516", removed=2, kept=6, is_current=True),
    ]
    assert found.slider[0][:3] == ("-0.1235", 7, 1)
