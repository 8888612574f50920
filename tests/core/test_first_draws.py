import numpy as np
import pytest

from supersuit_next._fast.first_draws import first_draws

SEEDS = [0, 1, 2**31, 2**32 - 1, *np.random.default_rng(0).integers(2**32, size=300).tolist()]


@pytest.mark.parametrize(("choices", "integers", "floats"), [(1, 0, 1), (3, 1, 12), (7, 4, 70)])
def test_the_draws_are_numpys(choices, integers, floats):
    found = first_draws(SEEDS, choices, integers, floats)
    for column, rng in enumerate(map(np.random.default_rng, SEEDS)):
        assert found[0][:, column].tolist() == [rng.integers(choices) for _ in range(integers)]
        assert found[1][:, column].tolist() == rng.random(floats).tolist()


def test_what_needs_real_generators_is_declined():
    assert first_draws([0, 2**32], 3, 0, 1) is None
    assert first_draws(SEEDS, 1, 1, 1) is None
    assert first_draws(SEEDS, 2**31 + 1, 1, 1) is None  # NumPy draws half of these again
