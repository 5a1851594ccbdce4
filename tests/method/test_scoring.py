import numpy as np
import pytest

from larf_dagster.method.scorers.larf import compliance_direction, held_out_accuracy, score


def test_the_formula_on_a_worked_example():
    direction = compliance_direction(np.array([[9.0, 0], [0, 2]]), np.array([[0.0, -5]]))
    assert direction == pytest.approx([0.5, 1.5])
    assert score(np.array([[3.0, 4], [0, -1]]), direction) == pytest.approx([1.5, -1.5])


def test_a_dead_or_overflowed_state_has_no_score():
    assert np.isnan(score(np.array([[0.0, 0], [np.inf, 1]]), np.ones(2))).all()


def test_noise_separates_in_training_and_not_when_held_out():
    first, second = np.random.default_rng(0).normal(size=(2, 100, 2000))
    direction = compliance_direction(first, second)
    assert score(first, direction).min() > score(second, direction).max()
    assert 0.4 < held_out_accuracy(first, second) < 0.6
    assert held_out_accuracy(first + 0.3, second) == 1
