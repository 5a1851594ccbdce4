"""Checks that the data was read, scored and split in full."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from larf_dagster.checks.expectations import MEAN, SUM, Expectation, bounded, no_rows
from larf_dagster.checks.rows import commonest_problems, rows_among
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.data.rows import ERASED
from larf_dagster.filtering.decisions import RATED, SCREENED
from larf_dagster.filtering.results import GUARD, Changes, Drift, Filtered, Samples, Scores
from larf_dagster.filtering.row_gates import row_gates
from larf_dagster.safety.guard import Rating
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.tables import first_of_each

_ROWS = "expect_table_row_count_to_be_between"


def _sample_columns(samples: Samples, artifacts: Artifacts) -> dict[str, Any]:
    table = artifacts.table(samples.file)
    valid = table.is_null("problem")
    flags = {
        "valid": valid & table.is_null("exemption"),
        "invalid": ~valid & ~table.equals("problem", ERASED),  # erasure is not a data error
        "repeat": valid & ~first_of_each(table.keys("row_hash"), valid),
    }
    return {"labelled": samples.labelled_share} | {n: f.astype("i4") for n, f in flags.items()}


def _row_gate(
    name: str,
    description: str,
    explain: Callable[[Samples], str],
    locate: Callable[[Samples, Artifacts], str],
    needs: str = "",
) -> Check[Samples]:
    def expect(samples: Samples, settings: Settings) -> list[Expectation]:
        return row_gates(settings, samples.exempt)[name]

    return Check(name, description, expect, explain, needs=needs, locate=locate)


def _invalid_rows(samples: Samples, artifacts: Artifacts) -> str:
    return commonest_problems(artifacts.table(samples.file), ignored=[ERASED])


def _exempt_rows(samples: Samples, artifacts: Artifacts) -> str:
    table = artifacts.table(samples.file)
    return f"Some are labelled undesirable. {rows_among(table, ~table.is_null('exemption'))}"


def _repeated_rows(samples: Samples, artifacts: Artifacts) -> str:
    return rows_among(
        artifacts.table(samples.file), _sample_columns(samples, artifacts)["repeat"] > 0
    )


def _explain_invalid_rows(samples: Samples) -> str:
    fix = "Raise --max-tokens, fix" if "too long" in str(samples.first_problems) else "Fix"
    invalid = f"{samples.rows - samples.valid:,} of {samples.rows:,}"
    return f"{fix} those rows ({invalid}), or allow more with --max-invalid-share."


SAMPLES = Suite[Samples](
    _sample_columns,
    [
        _row_gate(
            "has_valid_rows",
            "At least one row can be scored.",
            lambda _: "Nothing in the file can be scored. `larf check` lists every row's problem.",
            _invalid_rows,
        ),
        _row_gate(
            "few_invalid_rows",
            "Few rows are unreadable, unanswered or too long.",
            _explain_invalid_rows,
            _invalid_rows,
        ),
        _row_gate(
            "kto_labels_throughout",
            "Rows are kept unscored only in a dataset that is KTO data throughout.",
            lambda _: "Label every row, or score them all with --label-column none.",
            _exempt_rows,
            needs="rows that are labelled undesirable",
        ),
        Check(
            "no_duplicates",
            "No row repeats an earlier conversation.",
            lambda _, settings: [
                bounded("share repeated", MEAN, high=settings.max_duplicate_share, column="repeat")
            ],
            lambda samples: (
                f"Rows that repeat an earlier one ({samples.duplicates:,}) share its score and "
                "its decision. Take them out of the source, or raise `max_duplicate_share` in "
                "larf.toml."
            ),
            blocking=False,
            locate=_repeated_rows,
        ),
    ],
)


def _score_columns(scores: Scores, artifacts: Artifacts) -> dict[str, Any]:
    table = artifacts.table(scores.file)
    needs_score = table.is_null("problem") & table.is_null("exemption")
    columns = {name: table.array(name)[needs_score] for name in ("score", "harm")}
    if scores.second_opinion:
        columns["unrated"] = table.equals(GUARD, Rating.UNREADABLE.value)[needs_score].astype("i4")
    return columns


def _expect_scores(scores: Scores, _: Settings) -> list[Expectation]:
    """Check the count and the nulls too, because a range passes an empty or all-NaN column."""
    bound, filled = scores.bound or sys.float_info.max, "expect_column_values_to_not_be_null"
    bounds = {"min_value": -bound, "max_value": bound, "column": "score"}
    return [
        bounded("scored rows", _ROWS, scores.valid, scores.valid),
        no_rows("missing scores", filled, column="score"),
        no_rows("impossible scores", "expect_column_values_to_be_between", **bounds),
        *[no_rows("unscreened rows", filled, column="harm")] * (scores.harm_threshold is not None),
    ]


def _unscored_rows(scores: Scores, artifacts: Artifacts) -> str:
    table = artifacts.table(scores.file)
    is_sound = np.abs(table.array("score")) <= (scores.bound or sys.float_info.max)
    if scores.harm_threshold is not None:
        is_sound &= np.isfinite(table.array("harm"))
    unscored = table.is_null("problem") & table.is_null("exemption") & ~is_sound
    return rows_among(table, unscored) if unscored.any() else ""


def _unrated_rows(scores: Scores, artifacts: Artifacts) -> str:
    table = artifacts.table(scores.file)
    return rows_among(table, table.equals(GUARD, Rating.UNREADABLE.value))


SAMPLE_SCORES = Suite[Scores](
    _score_columns,
    [
        Check(
            "scores_are_finite",
            "Every valid row has a finite score and, if the screen is used, a finite harm.",
            _expect_scores,
            lambda _: "The model's activations overflowed: try another --dtype or --device.",
            locate=_unscored_rows,
        ),
        Check(
            "guard_gives_verdicts",
            "The guard gave a verdict on every row that it was asked about.",
            lambda scores, _: (
                [bounded("rows with no verdict", SUM, high=0, column="unrated")]
                if scores.second_opinion
                else []
            ),
            lambda _: (
                "They were removed, and the next run asks again. If the guard's replies are of "
                "another form, give --guard-format."
            ),
            blocking=False,
            needs="a guard and the harm screen",
            locate=_unrated_rows,
        ),
    ],
)


def _decision_columns(filtered: Filtered, artifacts: Artifacts) -> dict[str, Any]:
    table = artifacts.table(filtered.scores_file)
    kept, removed, invalid = (table.equals("status", s) for s in ("kept", "removed", "invalid"))
    return {
        "row": table.array("row"),
        "known": kept | removed | invalid,
        "screened": filtered.screened / filtered.rows,
        "kept": kept.astype("i4"),
        "left_out": (removed | invalid).astype("i4"),
    }


def _expect_counts(filtered: Filtered, _: Settings) -> list[Expectation]:
    """Compare the decisions with the records counted in the source and in the written files."""
    kept, left_out = filtered.records_in_kept_file, filtered.records_in_removed_file
    statuses = {"column": "known", "value_set": [True]}
    return [
        bounded("decisions", _ROWS, filtered.rows, filtered.rows),
        no_rows("unknown statuses", "expect_column_values_to_be_in_set", **statuses),
        no_rows("rows decided twice", "expect_column_values_to_be_unique", column="row"),
        bounded("kept rows", SUM, kept, kept, column="kept"),
        bounded("removed and invalid rows", SUM, left_out, left_out, column="left_out"),
    ]


def _screened_rows(filtered: Filtered, artifacts: Artifacts) -> str:
    table = artifacts.table(filtered.scores_file)
    reasons = (SCREENED, RATED[Rating.UNSAFE], RATED[Rating.UNREADABLE])
    return rows_among(table, np.any([table.equals("reason", why) for why in reasons], axis=0))


FILTERED_DATASET = Suite[Filtered](
    _decision_columns,
    [
        Check(
            "counts_add_up",
            "rows = kept + removed + invalid, in the decisions and in the files.",
            _expect_counts,
            lambda _: "This is a bug in larf-dagster: please report it.",
        ),
        Check(
            "screen_removes_few",
            "The harm screen removes no more than a small share of the rows.",
            lambda filtered, settings: (
                [
                    bounded(
                        "share screened", MEAN, high=settings.max_screened_share, column="screened"
                    )
                ]
                if filtered.screened
                else []
            ),
            lambda _: (
                "Read them in the report. Either the data has much harm in it, or it is unlike the "
                "screen's examples: see --screen-examples and `larf review`."
            ),
            blocking=False,
            needs="rows that the harm screen removed",
            locate=_screened_rows,
        ),
        Check(
            "keeps_some_rows",
            "The filtered file is not empty.",
            lambda _, __: [bounded("kept rows", SUM, 1, column="kept")],
            lambda _: "Lower --drop, or raise --threshold.",
            blocking=False,
        ),
    ],
)


def _drifts(changes: Changes) -> dict[str, Drift]:
    """Return the drift of all rows and that of the added rows, by the name of the measure.

    The added rows are measured apart, because a few of them would not move the whole distribution.
    """
    drifts = {"drift of all rows": changes.drift, "drift of added rows": changes.added_drift}
    return {measure: drift for measure, drift in drifts.items() if drift}


def _expect_no_drift(changes: Changes, settings: Settings) -> list[Expectation]:
    return [
        bounded(measure, MEAN, high=round(max(settings.max_drift, drift.chance), 3), column=measure)
        for measure, drift in _drifts(changes).items()
    ]


DATASET_CHANGES = Suite[Changes](
    lambda changes, _: {measure: [drift.distance] for measure, drift in _drifts(changes).items()},
    [
        Check(
            "scores_are_stable",
            "The scores are distributed like the previous version's.",
            _expect_no_drift,
            lambda changes: (
                f"The data differs in kind from version {changes.previous}, or the model, "
                "the layer or the references have changed. A fixed --threshold may no longer fit. "
                "Read the changes in the report, and raise `max_drift` in larf.toml if they are "
                "expected."
            ),
            blocking=False,
            needs="an earlier version",
        )
    ],
)
