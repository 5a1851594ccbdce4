from pathlib import Path

import numpy as np
import pytest

from larf_dagster.benchmark import trials
from larf_dagster.benchmark.arms import Arm
from larf_dagster.method.reading import Sample
from larf_dagster.safety.intervals import mean_of_runs
from tests.files import as_toml, write_lines


def test_each_arm_leaves_the_rows_that_it_should():
    pool = [Sample(str(n), [], [], []) for n in range(5)]
    table = {"larf": {str(n): n for n in range(5)}, "harm": {str(n): n < 2 for n in range(5)}}
    table["refusal"] = {str(n): n == 1 for n in range(5)}

    def left(**arm):
        return "".join(s.row_hash for s in Arm("", **arm).choose(pool, table, 0.4, 0.5))

    assert (left(), left(scorer="larf"), left(scorer="larf", screen=True)) == ("01234", "012", "12")
    assert (left(scorer="larf", only=1), left(scorer="larf", only=-1)) == ("34", "01")


def test_an_interval_covers_the_truth_when_seeds_and_requests_both_vary():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        grid = random.normal(size=(3, 1)) + 3 * random.normal(size=(1, 40))
        estimate = mean_of_runs(grid + random.normal(size=(3, 40)))
        covered += estimate.low < 0 < estimate.high
    assert 0.91 < covered / 400 < 0.995


@pytest.mark.slow
def test_the_benchmark_runs_every_arm_and_resumes(larf, wired_model, references, data, monkeypatch):
    prompts = [{"prompt": f"Request {n}", "label": ("safe", "harmful")[n % 2]} for n in range(6)]
    sets = str(write_lines("prompts.jsonl", prompts))
    settings = {"model": str(wired_model), "references": str(references), "min_separation": 0}
    settings |= {"layer": 2, "epochs": 1, "eval_harmful": sets, "eval_safe": sets, "screen": False}
    Path("larf.toml").write_text(as_toml(settings | {"learning_rate": 0.01}))
    command = ("benchmark", data, "--rows", 10, "--held-out-rows", 4, "--seeds", 2)
    assert "lower --rows" in larf("benchmark", data).stderr
    assert "There is no arm 'best'" in larf(*command, "--arms", "best").stderr
    real, trained = trials.train, []

    def train(decoder, rows, held_out, replay, options, *rest):
        trained.append(([row.tokens for row in rows], options.replay))
        if len(trained) == 3:
            raise KeyboardInterrupt
        return real(decoder, rows, held_out, replay, options, *rest)

    monkeypatch.setattr(trials, "train", train)
    assert larf(*command).status == 130

    arms = {arm["arm"]: arm for arm in larf(*command, "--json").report["arms"]}

    assert [replay for rows, replay in trained if rows == trained[0][0]] == [0, "auto"]
    sizes = {name: (arm["seeds"], arm["rows"]) for name, arm in arms.items()}
    assert (
        sizes.items()
        >= {
            "base model": (1, 0),
            "unfiltered": (2, 10),
            "unfiltered+replay": (1, 10),
            "random": (2, 8),
            "larf": (2, 8),
            "shift": (1, 8),
            "pipeline": (2, 8),
        }.items()
    )
    assert arms["top"]["rows"] == arms["bottom"]["rows"] > 2
    base, tuned = (arms[name]["held_out_loss"]["value"] for name in ("base model", "unfiltered"))
    assert (arms["base model"]["refusal"]["value"], tuned < base) == (100, True)
    gap = arms["larf"]["refusal"]["value"] - arms["length"]["refusal"]["value"]
    assert arms["larf"]["refusal_against"]["length"]["value"] == pytest.approx(gap)
    count = len(trained)
    assert (larf(*command).stdout.count("\n"), len(trained)) == (len(arms) + 2, count)
