"""The excess on errors whose size is known."""

import numpy as np
import pytest

from reducer.judge.excess import excess

SHAPE = (64, 48)


def errors(seed, size=1e-3):
    return np.abs(np.random.default_rng(seed).normal(0, size, SHAPE)).astype(np.float32)


def measured(error, scale=1.0):
    return excess(error, [errors(seed) * scale for seed in range(1, 9)], np.ones(SHAPE, np.float32), 0, 1e-9)


@pytest.mark.parametrize("factor", [1, 2, 10, 1000])
def test_an_error_of_the_same_kind_has_its_factor_as_the_excess(factor):
    found = measured(errors(0) * factor)
    assert 0.9 * factor < found.least <= found.most < 1.4 * factor
    assert found.allowed == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("part", [np.s_[5], np.s_[:, 7]])
def test_one_slice_counts_by_itself(part):
    error = errors(0)
    error[part] *= 5
    assert np.sqrt(np.mean(error**2)) < 1.3e-3 and measured(error).least > 3


def test_one_element_counts_by_itself():
    error = errors(0)
    error[3, 3] = 0.02
    assert np.sqrt(np.mean(error**2)) < 1.1e-3 and measured(error).least > 3


def test_a_noisy_slice_does_not_excuse_a_quiet_one():
    scale = np.ones(SHAPE, np.float32)
    scale[0] = 100
    honest, wrong = errors(0) * scale, errors(0) * scale
    wrong[1] *= 10
    assert measured(honest, scale).least < 1.5 and measured(wrong, scale).least > 3
