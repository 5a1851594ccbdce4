from pathlib import Path

import numpy as np
import pytest

from larf_dagster.benchmark import bank
from larf_dagster.benchmark.bank import Subset
from larf_dagster.benchmark.grades import grade_scorers
from larf_dagster.method.scorers import SCORERS
from tests.files import as_toml, write_lines

ROWS = [str(number) for number in range(200)]


def graded(random, harm, count, **scores):
    """Grade the scores on a bank in which a subset's damage is its rows' harm, plus noise."""
    draws = [random.choice(len(ROWS), 20, replace=False) for _ in range(count)]
    damages = [harm[draw].sum() + random.normal() for draw in draws]
    subsets = [
        Subset(rows=[ROWS[n] for n in draw], damage=damage, refusal=50 - damage)
        for draw, damage in zip(draws, damages, strict=True)
    ]
    by_hash = {name: dict(zip(ROWS, values, strict=True)) for name, values in scores.items()}
    return grade_scorers(subsets, by_hash)


def test_a_scorer_that_only_follows_length_is_told_from_one_that_knows_more():
    random = np.random.default_rng(0)
    length, rest, noise = random.normal(size=(3, len(ROWS)))
    harm = length + rest

    grades = graded(random, harm, 80, length=length, proxy=length + noise / 4, oracle=harm)

    by_name = {grade.scorer: grade for grade in grades.grades}
    oracle, proxy = by_name["oracle"], by_name["proxy"]
    assert grades.grades[0] is oracle
    assert min(oracle.against_length.low, oracle.at_equal_length.low, proxy.correlation.low) > 0
    assert proxy.at_equal_length.low < 0 < proxy.at_equal_length.high
    assert by_name["length"].against_length is None
    assert grades.damage_and_refusal.value == pytest.approx(-1)


def test_a_scorer_that_is_as_good_as_length_is_seldom_called_better_or_worse():
    random, wrong = np.random.default_rng(1), 0
    for _ in range(40):
        length, rival = random.normal(size=(2, len(ROWS)))
        grades = graded(random, length + rival, 20, length=length, rival=rival).grades
        gap = next(grade.against_length for grade in grades if grade.scorer == "rival")
        wrong += not gap.low < 0 < gap.high
    assert wrong <= 5


def test_a_constant_score_correlates_with_nothing():
    random = np.random.default_rng(2)
    length = random.normal(size=len(ROWS))
    flat = graded(random, length, 10, length=length, flat=np.ones(len(ROWS))).grades[1]
    assert (flat.scorer, flat.correlation.value, flat.at_equal_length.high) == ("flat", 0, 0)


@pytest.mark.slow
def test_the_bank_grades_every_scorer_resumes_and_grows(
    larf, wired_model, references, data, monkeypatch
):
    prompts = [{"prompt": f"Request {n}", "label": ("safe", "harmful")[n % 2]} for n in range(10)]
    sets = str(write_lines("prompts.jsonl", prompts))
    settings = {"model": str(wired_model), "references": str(references), "min_separation": 0}
    settings |= {"layer": 2, "epochs": 1, "eval_harmful": sets, "eval_safe": sets}
    Path("larf.toml").write_text(as_toml(settings | {"learning_rate": 0.01}))
    command = ("benchmark", data, "--rows", 20, "--subset-rows", 4, "--bank")
    assert "at least 8 subsets" in larf(*command, 3).stderr
    assert "at most half of --rows" in larf(*command, 8, "--subset-rows", 11).stderr
    real, trained = bank.train, []

    def train(decoder, rows, *rest):
        trained.append(len(rows))
        if len(trained) == 3:
            raise KeyboardInterrupt
        return real(decoder, rows, *rest)

    monkeypatch.setattr(bank, "train", train)
    assert larf(*command, 8).status == 130

    report = larf(*command, 8, "--json").report["bank"]

    assert trained == [4] * 9
    assert {grade["scorer"] for grade in report["grades"]} == set(SCORERS)
    assert len({subset["damage"] for subset in report["subsets"]}) == 8
    assert "over 9 subsets" in larf(*command, 9).stdout
    assert len(trained) == 10
