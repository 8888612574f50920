"""`split_agents=True` on the real mobile-env, row by row. `.ci/run` runs this file by name.

mobile-env requires `pygame`, which overwrites the `pygame-ce` of PettingZoo's envs, so it cannot be
in the dev extra. It runs on either: `pip install --no-deps mobile-env shapely svgpath2mpl`.
"""

import gymnasium
import pytest

from tests.envs.test_split_real_envs import hold_to_a_loop


class Short(gymnasium.Wrapper):
    """Games of 8 steps. The infos are rounded, since mobile-env sums them in the order of a set."""

    def step(self, actions):
        self.unwrapped.EP_MAX_TIME = 8
        *parts, info = self.env.step(actions)
        return *parts, {key: round(value, 6) for key, value in info.items()}


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_mobile_env():
    hold_to_a_loop("mobile_env:mobile-small-ma-v0", {}, 20, Short, autoreset_mode="SameStep")
