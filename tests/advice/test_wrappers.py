"""Advice that works. Wrappers."""

from functools import partial

import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector as stock
from pettingzoo.classic import rps_v2

import supersuit_next as sn
from supersuit_next import sb3, wrappers
from tests.advice.helpers import BOX, DICT, FLAT, ONE, RECORD, Cases, old, step, then
from tests.resume.test_wrappers import Listing
from tests.toys import Toy
from tests.wrappers.test_unseen import Twice

case = Cases()

NESTED = partial(Toy, observation_space=DICT)
case(
    "wrappers.FrameStackObservation stacks others",
    lambda: sn.frame_stack_v1(NESTED()),
    lambda: wrappers.FrameStackObservation(sn.make_vec(NESTED()), 4),
    lambda: old(sn.frame_stack_v1(FLAT(NESTED(), change_obs_space_fn=lambda space: BOX))),
)
case(
    "observation_lambda_v0 can make one",
    lambda: sn.flatten_v0(NESTED()),
    lambda: old(sn.flatten_v0(FLAT(NESTED(), change_obs_space_fn=lambda space: BOX))),
)
LATE = partial(Toy, lives={"agent_1": (1, None)})
case(
    "Give frame_skip_v0 a default_action",
    lambda: old(sn.frame_skip_v0(LATE(), 3)),
    lambda: old(sn.frame_skip_v0(LATE(), 3, default_action=0)),
)
case(
    "A range needs the parallel env",
    lambda: sn.frame_skip_v0(rps_v2.env(), (1, 2)),
    lambda: old(sn.frame_skip_v0(rps_v2.parallel_env(), (1, 2))),
)
case(
    "before it is made into a vector env",
    lambda: sn.flatten_v0(old(ONE)),
    lambda: old(sn.flatten_v0(ONE)),
)
case("as its vector_env", lambda: RECORD(old(ONE)), lambda: RECORD(old(ONE).vector_env))
case(
    "Wrap that, before any SB3 adapter",
    lambda: wrappers.NormalizeReward(sb3.make_vec(Toy)),
    lambda: sb3.SB3VecEnv(wrappers.NormalizeReward(sn.make_vec(Toy, autoreset_mode="SameStep"))),
)
case(
    "Put wrappers such as DictInfoToList and NumpyToTorch outside it",
    lambda: RECORD(stock.DictInfoToList(sn.make_vec(Toy))),
    lambda: stock.DictInfoToList(RECORD(sn.make_vec(Toy))),
)
case(
    "Leave out DictInfoToList",
    lambda: sb3.SB3VecEnv(stock.DictInfoToList(sn.make_vec(Toy, autoreset_mode="SameStep"))),
    lambda: sb3.SB3VecEnv(sn.make_vec(Toy, autoreset_mode="SameStep")),
)
REPORTS = partial(Toy, info=lambda env, agent: {"episode": 1})
case(
    'sb3.SB3VecEnv(make_vec(..., autoreset_mode="SameStep")) adds no key',
    partial(sb3.make_vec, REPORTS),
    lambda: sb3.SB3VecEnv(sn.make_vec(REPORTS, autoreset_mode="SameStep")),
    lambda: RECORD(sn.make_vec(REPORTS), stats_key="mine"),
)
case(
    "which has no such method. Use step()",
    lambda: then(RECORD(stock.ClipReward(sn.make_vec(Toy), 0, 1)), lambda e: e.send([0] * 3)),
    lambda: RECORD(stock.ClipReward(sn.make_vec(Toy), 0, 1)),
)
case(
    "Call reset() on the outermost wrapper",
    lambda: then(RECORD(sn.make_vec(Toy)), lambda e: step(e.env), step),
    lambda: then(RECORD(sn.make_vec(Toy)), lambda e: step(e.env), lambda e: e.reset(), step),
)
case(
    "under that wrapper. To repeat actions, use frame_skip_v0",
    lambda: RECORD(Twice(sn.make_vec(Toy))),
    lambda: Twice(RECORD(sn.make_vec(Toy))),
    lambda: RECORD(sn.make_vec(lambda: sn.frame_skip_v0(Toy(), 2))),
)
case(
    "Flatten it in the env first",
    lambda: wrappers.NormalizeObservation(sn.make_vec(Toy(observation_space=spaces.Discrete(3)))),
    lambda: wrappers.NormalizeObservation(
        sn.make_vec(
            sn.observation_lambda_v0(
                Toy(observation_space=spaces.Discrete(3)),
                lambda obs, space: spaces.flatten(space, obs),
                spaces.flatten_space,
            )
        )
    ),
)
case(
    "Make it with unwrapped.view, and wrap that",
    lambda: RECORD(sn.make_teams(Toy)).view("agent"),
    lambda: RECORD(RECORD(sn.make_teams(Toy)).unwrapped.view("agent")),
)
case(
    "Give any other vector env to the wrapper itself",
    lambda: wrappers.TeamsWrapper(sn.make_vec(Toy), RECORD),
    lambda: RECORD(sn.make_vec(Toy)),
)
case(
    'Make the env with render_mode="rgb_array"',
    lambda: sb3.make_vec(Toy).get_images(),
    lambda: sb3.make_vec(Toy(render_mode="rgb_array")).close(),
)


class ListingAndSaved(Listing):
    def get_state(self):
        return self.history

    def set_state(self, state):
        self.history = state


def saved_under(wrapper):
    envs, other = (RECORD(wrapper(sn.make_vec(Toy, resumable=True))) for _ in range(2))
    then(envs, step, lambda e: other.load_state_dict(e.state_dict()))
    return other


case(
    "Use a wrapper from sn.wrappers, or give it get_state() and set_state(state)",
    *(partial(saved_under, each) for each in (Listing, wrappers.NormalizeReward, ListingAndSaved)),
)


test_the_advice_works = case.as_test()


def test_a_video_needs_a_render_mode(tmp_path):
    with pytest.raises(ValueError, match="for a factory, in env_kwargs"):
        wrappers.RecordVideo(sn.make_vec(Toy()), tmp_path)
    for envs in (
        sn.make_vec(Toy(render_mode="rgb_array")),
        sn.make_vec(Toy, env_kwargs={"render_mode": "rgb_array"}),
    ):
        wrappers.RecordVideo(envs, tmp_path).close()
