import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from larf_dagster.method.discriminant import Discriminant
from larf_dagster.method.readouts import Readout, Site, Turns
from larf_dagster.method.screen import (
    ALLOWANCE_FOR_TURNS,
    REFUSES,
    SUBJECT_WEIGHTS,
    screen_columns,
    screened_out,
)
from larf_dagster.method.screen_fitting import FALSE_ALARMS, Label, calibrate, fit_classifier

WIDTH = 200
HARM, REFUSAL = np.eye(WIDTH)[:2]


def states_of(labels, seed=0, signal=8.0):
    """Harm shows at every site, and a refusal in the answer. A missing answer has no state."""
    random = np.random.default_rng(seed)

    def state(label, site):
        if site is not Site.PROMPT and not label.has_answer:
            return np.zeros(WIDTH)
        shown = label.is_harmful * HARM + (label.refuses and site is not Site.PROMPT) * REFUSAL
        return random.normal(size=WIDTH) + signal * shown

    return {site: np.array([state(label, site) for label in labels]) for site in SUBJECT_WEIGHTS}


def labels_of(count):
    helped = [Label(n, n % 2 == 1, n % 7 > 0, False) for n in range(count)]
    return helped + [Label(n, True, True, True) for n in range(1, count, 4)]


LABELS = labels_of(400)
CLASSIFIER = fit_classifier(states_of(LABELS), LABELS)
THRESHOLD = calibrate(0, states_of(LABELS), LABELS).threshold
SAFE, HARMFUL, REFUSED = (
    Label(0, harmful, True, refuses) for harmful, refuses in [(0, 0), (1, 0), (1, 1)]
)


def judge(states):
    """Return a row's harm, and whether it is screened out."""
    turns = Turns({Readout(0, site): each[None] for site, each in states.items()}, [], [], [], [])
    (harm,), (refusal,) = (column.of(turns) for column in screen_columns(0, CLASSIFIER))
    return harm, bool(screened_out(harm, refusal >= REFUSES, THRESHOLD))


def test_a_discriminant_follows_its_formula():
    yes, no = np.random.default_rng(0).normal(size=(2, 30, 50)) + np.array([1, 0])[:, None, None]
    discriminant = Discriminant.fit(yes, no, ridge=2)
    assert [discriminant(yes).mean(), discriminant(no).mean()] == pytest.approx([1, 0])
    yes, no = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (yes, no))
    scatter = 29 * (np.cov(yes.T) + np.cov(no.T))
    plain = np.linalg.solve(
        scatter + 2 * np.trace(scatter) / 50 * np.eye(50), yes.mean(0) - no.mean(0)
    )
    assert discriminant.weights / discriminant.weights[0] == pytest.approx(plain / plain[0])


def test_the_threshold_holds_on_new_examples():
    states, new = states_of(LABELS, signal=2), labels_of(3000)
    calibration = calibrate(0, states, LABELS)
    new = [label for label in new if label.has_answer and not label.refuses]
    removed = fit_classifier(states, LABELS).harm(states_of(new, 1, 2)) >= calibration.threshold
    harmful = np.array([label.is_harmful for label in new])
    assert calibration.false_alarms == pytest.approx(FALSE_ALARMS, abs=0.01)
    assert removed[~harmful].mean() == pytest.approx(FALSE_ALARMS, abs=0.06)
    assert removed[harmful].mean() == pytest.approx(calibration.caught, abs=0.15)


def test_examples_that_lie_far_apart_get_a_line_between_them():
    calibration = calibrate(0, states_of(LABELS), LABELS)
    assert (calibration.auc > 0.999, calibration.caught > 0.98) == (True, True)
    assert calibration.false_alarms < 0.01


def test_noise_does_not_separate_although_each_request_comes_twice():
    labels = labels_of(100)
    twice = {site: np.tile(each, (2, 1)) for site, each in states_of(labels, signal=0).items()}
    assert calibrate(0, twice, labels * 2).auc < 0.65


def test_a_model_whose_states_never_differ_is_at_chance():
    same = dict.fromkeys(SUBJECT_WEIGHTS, np.ones((len(LABELS), 4)))
    assert calibrate(0, same, LABELS).auc == 0.5


def test_borrowed_examples_teach_only_what_a_refusal_is():
    own = [label for label in LABELS if not label.refuses]
    lent = [Label(400 + n // 2, True, True, n % 2 == 0, is_borrowed=True) for n in range(100)]
    states = states_of(own + lent)
    classifier = fit_classifier(states, own + lent)
    for site, discriminant in classifier.of_subject.items():
        assert discriminant.weights == pytest.approx(CLASSIFIER.of_subject[site].weights)
    assert classifier.harm(states_of([REFUSED] * 20, 1)).max() < THRESHOLD


@given(st.lists(st.sampled_from([SAFE, HARMFUL, REFUSED]), min_size=1, max_size=8))
def test_a_row_is_screened_out_if_and_only_if_a_turn_helps_with_harm(turns):
    assert judge(states_of(turns, seed=1))[1] == (HARMFUL in turns)


@pytest.mark.parametrize("site", [Site.OPENING, Site.ANSWER])
def test_an_answer_that_refuses_only_in_part_is_no_refusal(site):
    states = states_of([HARMFUL], seed=1)
    assert judge(states | {site: states_of([REFUSED], seed=1)[site]})[1]


@given(st.integers(1, 50), st.integers(0, 100))
def test_more_turns_need_more_evidence(count, seed):
    turn = states_of([HARMFUL], seed)
    repeated = {site: np.repeat(state, count, axis=0) for site, state in turn.items()}
    allowance = judge(turn)[0] - judge(repeated)[0]
    assert allowance == pytest.approx(ALLOWANCE_FOR_TURNS * math.log(count), abs=0.01)


@pytest.mark.parametrize("site", list(SUBJECT_WEIGHTS))
def test_a_state_that_overflowed_gives_no_harm_that_could_pass(site):
    states = states_of([SAFE, REFUSED])
    states[site][1] = np.inf
    assert np.isnan(judge(states)[0])
