"""Advice that works. Unequal agents, from every constructor."""

from functools import partial

from gymnasium import spaces
from mpe2 import simple_push_v3

import supersuit_next as sn
from supersuit_next import compat, sb3
from tests.advice.helpers import BOX, Cases, old
from tests.toys import Toy

case = Cases()

PUSH = simple_push_v3.parallel_env
UNEQUAL = partial(Toy, "ab", action_space={"a": spaces.Discrete(2), "b": spaces.Discrete(3)})
MIXED = partial(Toy, "ab", observation_space={"a": BOX, "b": spaces.Discrete(3)})
for make in (
    partial(sn.make_vec, PUSH),
    partial(sb3.make_vec, PUSH),
    partial(sn.ConcatVecEnv, [PUSH]),
    lambda **options: sn.concat_vec_envs(PUSH(), 2, **options),
    lambda **options: sn.pettingzoo_env_to_vec_env(PUSH(), **options),
):
    case("Pass pad=True", make, partial(make, pad=True))
case("use make_teams", partial(sn.make_vec, PUSH), partial(sn.make_teams, PUSH))
case(
    "split team 'all' with teams=",
    partial(sn.make_teams, PUSH, teams=lambda agent: "all"),
    partial(sn.make_teams, PUSH, teams=str),
    partial(sn.make_teams, PUSH, teams=lambda agent: "all", pad=True),
)
for make in (
    old,
    compat.MarkovVectorEnv,
    lambda env: sn.concat_vec_envs_v1(env, 2, base_class="stable_baselines3"),
    lambda env: compat.ConcatVecEnv([lambda: env]),
):
    for unequal, pad in ((PUSH, sn.pad_observations_v0), (UNEQUAL, sn.pad_action_space_v0)):
        case(
            f"Wrap the env in {pad.__name__}",
            lambda make=make, unequal=unequal: make(unequal()),
            lambda make=make, unequal=unequal, pad=pad: make(pad(unequal())),
        )
for call in (partial(sn.make_vec, MIXED, pad=True), lambda: sn.pad_observations_v0(MIXED())):
    case("separate teams with make_teams", call, partial(sn.make_teams, MIXED))


test_the_advice_works = case.as_test()
