"""Advice that works. Where copies come from."""

from functools import partial

import numpy as np
from mpe2 import simple_spread_v4

import supersuit_next as sn
from supersuit_next import compat, sb3
from tests.advice.helpers import ONE, Cases, locked, locked_cartpole, old
from tests.compat.script_envs import Short
from tests.toys import Toy

case = Cases()

for make, factory in (
    (sn.make_vec, locked),
    (sn.concat_vec_envs, locked),
    (sn.concat_vec_envs_v1, locked),
    (sn.gym_vec_env_v0, locked_cartpole),
    (sn.stable_baselines3_vec_env_v0, locked_cartpole),
    (lambda env, n: compat.ConcatVecEnv(*compat.vec_env_args(env, n)), locked_cartpole),
):
    case(
        "Instead of an instance, pass a factory",
        lambda make=make, factory=factory: make(factory(), 2),
        partial(make, factory, 2),
    )
SHARED = locked()
case(
    "let the factory refer to it",
    partial(sn.make_vec, lambda helper: Short(), 2, env_kwargs={"helper": SHARED}),
    partial(sn.make_vec, lambda: (SHARED, Short())[1], 2),
)
for make in (sn.ConcatVecEnv, compat.ConcatVecEnv):
    case(
        "have one env cloned by make_vec or concat_vec_envs_v1",
        partial(make, [lambda: ONE] * 2),
        partial(make, [Short] * 2),
        partial(sn.make_vec, ONE, 2),
        partial(sn.concat_vec_envs_v1, ONE, 2),
    )
case(
    "Pass its factory",
    partial(sn.make_vec, Toy(), env_kwargs={"agents": 2}),
    partial(sn.make_vec, Toy, env_kwargs={"agents": 2}),
)
case(
    "go to its constructor",
    partial(sn.concat_vec_envs, Toy(), 2, lives="random"),
    partial(sn.concat_vec_envs, Toy(lives="random"), 2),
    partial(sn.make_vec, Toy, 2, env_kwargs={"lives": "random"}),
)
case("Did you mean pad", partial(sn.make_vec, Toy, padd=True), partial(sn.make_vec, Toy, pad=True))
case("leave num_copies out", partial(sn.make_vec, [Toy] * 2, 3), partial(sn.make_vec, [Toy] * 2))
case("use make_vec(factory", partial(sn.ConcatVecEnv, Toy), partial(sn.make_vec, Toy, 2))
case("use concat_vec_envs_v1", partial(compat.ConcatVecEnv, [ONE]), partial(old, ONE))
case(
    "use ConcatVecEnv", *(partial(f, [Toy] * 2) for f in (compat.SingleVecEnv, compat.ConcatVecEnv))
)
case("and concat_vec_envs_v1", partial(sn.gym_vec_env_v0, ONE, 2), partial(old, ONE))
case(
    "Bind it in each",
    lambda: sn.make_vec([lambda: Toy(length=n) for n in (2, 3)]),  # noqa: B023
    lambda: sn.make_vec([lambda n=n: Toy(length=n) for n in (2, 3)]),
)
case("Pass the module of one env", partial(sn.make_vec, np), partial(sn.make_vec, simple_spread_v4))
case(
    "Put the package that registers it in front",
    partial(sn.make_vec, "Nowhere-v0"),
    partial(sn.make_vec, "gymnasium.envs:CartPole-v1"),
)
case(
    "Pass a factory of the parallel env",
    lambda: sn.concat_vec_envs_v1(sn.make_vec(Toy, 2), 2),
    partial(sn.concat_vec_envs_v1, Toy, 2),
)
case(
    "Call make_teams again",
    lambda: sn.make_vec(sn.make_teams(Toy).view("agent")),
    partial(sn.make_teams, Toy, 2),
)
case(
    "Give on_failure and backend to concat_vec_envs",
    partial(sn.pettingzoo_env_to_vec_env, ONE, on_failure="restart"),
    lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(ONE), 2, on_failure="restart"),
    partial(sn.make_vec, Short, on_failure="restart"),
)
case(
    "and step_timeout too",
    partial(sn.pettingzoo_env_to_vec_env, ONE, step_timeout=60),
    lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(ONE), 1, 2, step_timeout=60),
)
case(
    'with autoreset_mode="SameStep"',
    lambda: sb3.SB3VecEnv(sn.make_vec(Toy)),
    lambda: sb3.SB3VecEnv(sn.make_vec(Toy, autoreset_mode="SameStep")),
)
case("use sb3.make_vec", partial(sb3.SB3VecEnv, ONE), partial(sb3.make_vec, ONE))
SAME_STEP_TEAMS = partial(sn.make_teams, Toy, autoreset_mode="SameStep")
case(
    "use its view(team, opponents)",
    lambda: sb3.SB3VecEnv(SAME_STEP_TEAMS()),
    lambda: sb3.SB3VecEnv(SAME_STEP_TEAMS().view("agent")),
)


test_the_advice_works = case.as_test()
