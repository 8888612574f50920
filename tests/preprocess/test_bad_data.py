"""Bad data that a transform finds is an error for the caller, which no restart hides."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import supersuit_next as sn
from supersuit_next import compat
from tests.preprocess.toys import RGB, VECTOR, ToyParallel

OPTIONS = {"pad": {"pad": True}, "agent_id": {"agent_id": True}}
ANY_SPACE = {
    "pad_observations": compat.pad_observations_v0,
    "agent_indicator": compat.agent_indicator_v0,
    "delay": partial(compat.delay_observations_v0, delay=0),
    "black_death": compat.black_death_v3,
    "frame_skip": partial(compat.frame_skip_v0, num_frames=2),
}
ARRAYS = {
    "dtype": partial(compat.dtype_v0, dtype=np.float64),
    "flatten": compat.flatten_v0,
    "reshape": partial(compat.reshape_v0, shape=(2, 2)),
    "normalize": compat.normalize_obs_v0,
    "frame_stack": compat.frame_stack_v1,
    "max": partial(compat.max_observation_v0, memory=2),
}
IMAGES = {
    "colour": compat.color_reduction_v0,
    "bilinear": partial(compat.resize_v1, x_size=2, y_size=2),
    "nearest": partial(compat.resize_v1, x_size=2, y_size=2, linear_interp=False),
}


class GoesBad(ToyParallel):
    """Every agent observes `value` from the first step on."""

    def __init__(self, value, *spaces):
        super().__init__(*spaces, lives={})
        self.value = value

    def _observe(self, agents):
        return dict.fromkeys(agents, self.value) if self.time else super()._observe(agents)


def assert_refused(how, space, value, message, workers=0):
    wrapper = (ANY_SPACE | ARRAYS | IMAGES).get(how, lambda env: env)
    actions = [Discrete(2), Discrete(2), Discrete(3 if how == "pad" else 2)]
    options = {"on_failure": "restart", "num_workers": workers, **OPTIONS.get(how, {})}
    with sn.make_vec(lambda: wrapper(GoesBad(value, space, actions)), **options) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=f"Copy 0.*red_0.*{message}") as caught:
            envs.step(np.zeros(envs.num_envs, np.int64))
    assert isinstance(caught.value, sn.VecEnvError)


@pytest.mark.parametrize("how", [*OPTIONS, *ANY_SPACE, *ARRAYS, *IMAGES])
@pytest.mark.parametrize("value", [np.zeros(1, np.float32), None], ids=["broadcasts", "none"])
def test_a_misshapen_observation(how, value):
    assert_refused(how, RGB if how in IMAGES else VECTOR, value, "shape")


@pytest.mark.parametrize("how", [*OPTIONS, "frame_stack"])
def test_a_value_that_would_wrap_round_on_a_worker(how):
    assert_refused(how, Box(0, 9, (1,), np.uint8), np.array([300]), "300", workers=1)


@pytest.mark.parametrize("how", [*OPTIONS, *ANY_SPACE])
@pytest.mark.parametrize("value", [{}, None])
def test_a_missing_entry(how, value):
    assert_refused(how, Dict(x=VECTOR), value, "should have an entry")


@pytest.mark.parametrize("how", [*OPTIONS, *ANY_SPACE])
@pytest.mark.parametrize("nested", [False, True])
def test_a_tuple_with_too_many_items(how, nested):
    space, value = Tuple([Discrete(2)] * 2), (0, 1, 1)
    if nested:
        space, value = Dict(x=space), {"x": value}
    assert_refused(how, space, value, "should have 2 items, but has 3")
