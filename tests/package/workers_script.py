"""A user's first script, for a venv with only the required dependencies and mpe2."""

import sys
from pathlib import Path

import numpy as np
from mpe2 import simple_spread_v4

import supersuit_next as sn


def play(num_workers):
    with sn.make_vec(simple_spread_v4, 4, num_workers=num_workers) as envs:
        assert envs.num_workers == num_workers
        envs.reset(seed=0)
        steps = [envs.step(np.arange(12) % 5) for _ in range(30)]
    assert steps[24][3].all(), "every game should have been truncated"
    return np.stack([step[0] for step in steps])


assert Path(sn.__file__).is_relative_to(sys.prefix), sn.__file__
np.testing.assert_array_equal(play(2), play(0))
print("stepped")
