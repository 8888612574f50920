"""The advice in an error or a warning works from the call that gave it.

A case is the words of the advice, a call that gets it, and that call again with each cure.
"""

import copy
import threading
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as stock
from mpe2 import simple_push_v3, simple_spread_v4
from pettingzoo.classic import rps_v2, tictactoe_v3
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

import supersuit_next as sn
from supersuit_next import compat, sb3, wrappers
from tests.api.turn_based import games
from tests.compat.script_envs import ObservesTheLiving, Short, Traffic
from tests.shard.batched_toys import Stacked
from tests.toys import Toy

CASES = []
RANDOM = sn.RandomPolicy(seed=0)
BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict(x=BOX)
FLAT = partial(sn.observation_lambda_v0, change_observation_fn=lambda obs, space: obs["x"])


def case(words, call, *cures):
    CASES.append(pytest.param(words, call, cures, id=words))


def actions_for(envs):
    if isinstance(envs, sn.TeamsVecEnv | wrappers.TeamsWrapper):
        return envs.action_space.sample()
    row = envs.action_space if isinstance(envs, VecEnv) else envs.single_action_space
    if isinstance(envs, sn.TurnBasedVecEnv | sn.SeatView):
        return envs.action_masks().argmax(axis=1)
    return batch_space(row, envs.num_envs).sample()


def play(call):
    """Make the call. If it gives a vector env, play past the end of a game or two."""
    envs = call()
    kinds = VectorEnv, VecEnv, sn.TeamsVecEnv, wrappers.TeamsWrapper, sn.TurnBasedVecEnv
    if isinstance(envs, kinds):
        try:
            envs.reset()
            for _ in range(9):
                envs.step(actions_for(envs))
        finally:
            envs.close()


def old(env, *args, **kwargs):
    return sn.concat_vec_envs_v1(sn.pettingzoo_env_to_vec_env_v1(env), 2, *args, **kwargs)


def then(envs, *steps):
    """Reset the vector env, and call each function on it."""
    with envs:
        envs.reset(seed=0)
        for step in steps:
            step(envs)


def step(envs):
    envs.step(actions_for(envs))


def locked():
    env = Short()
    env.lock = threading.Lock()
    return env


def edited():
    env = simple_spread_v4.parallel_env()
    env.unwrapped.local_ratio = 0.25
    return env


def locked_cartpole():
    env = gymnasium.make("CartPole-v1")
    env.lock = threading.Lock()
    return env


# Unequal agents, from every constructor.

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

# Where copies come from.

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
for make in (sn.make_vec, sn.concat_vec_envs, sn.concat_vec_envs_v1):
    case(
        "builds the env and makes the edit", lambda m=make: m(edited(), 2), partial(make, edited, 2)
    )
ONE = Short()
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
case("Pass its class", lambda: sn.make_vec(Stacked(2), 3), partial(sn.make_vec, Stacked, 3))
case(
    "Give on_failure and backend to concat_vec_envs",
    partial(sn.pettingzoo_env_to_vec_env, ONE, on_failure="restart"),
    lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(ONE), 2, on_failure="restart"),
    partial(sn.make_vec, Short, on_failure="restart"),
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

# Turn-based games.

for make in (
    sn.make_vec,
    sn.pettingzoo_env_to_vec_env_v1,
    partial(sn.concat_vec_envs_v1, num_vec_envs=2),
):
    case(
        "Use make_turn_based, or the env's parallel_env()",
        lambda make=make: make(rps_v2.env()),
        lambda: sn.make_turn_based(rps_v2.env()),
        lambda make=make: make(rps_v2.parallel_env()),
    )
GAMES = partial(sn.make_turn_based, tictactoe_v3)
case("use make_turn_based", partial(sn.make_vec, tictactoe_v3), GAMES)
case("use make_vec", partial(sn.make_turn_based, Toy), partial(sn.make_vec, Toy))
case(
    "such as RandomPolicy()",
    lambda: GAMES().view("player_1"),
    lambda: GAMES().view("player_1", opponents=sn.RandomPolicy()),
    lambda: GAMES().view("player_1", opponents={"player_2": sn.RandomPolicy()}),
)
UNEQUAL_SEATS = partial(sn.make_turn_based, partial(games.Chaos, unequal=True))
case("Pass pad=True to pad them to a common space.", UNEQUAL_SEATS, lambda: UNEQUAL_SEATS(pad=True))
case("Use make_turn_based", partial(sn.make_teams, tictactoe_v3.env), GAMES)


def seat_view(opponent=RANDOM, **options):
    return GAMES(**options).view("player_2", opponent)


for clone in (lambda: copy.copy(GAMES()), lambda: sn.concat_vec_envs(seat_view(), 2)):
    case("Call make_turn_based again", clone, partial(GAMES, 2))
case(
    "or a view of a team or seat",
    lambda: wrappers.NormalizeReward(GAMES()),
    lambda: wrappers.NormalizeReward(seat_view()),
)
case(
    "for turn-based games view(seat, opponents)",
    lambda: sb3.SB3VecEnv(GAMES(autoreset_mode="SameStep")),
    lambda: sb3.SB3VecEnv(seat_view(autoreset_mode="SameStep")),
)
case(
    "or make_turn_based gives",
    lambda: sn.evaluate(seat_view(), {"player_1": RANDOM, "player_2": RANDOM}),
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM, "player_2": RANDOM}),
)
case(
    "Choose one of ['player_1']",
    lambda: seat_view().set_opponent("player_2", RANDOM),
    lambda: seat_view().set_opponent("player_1", RANDOM),
)
case(
    "Use step(), or send() and recv() of the turn-based env",
    lambda: then(seat_view(), lambda view: view.send([0])),
    seat_view,
    lambda: then(GAMES(), lambda envs: envs.send([0]), lambda envs: envs.recv()),
)


def after_a_move_of_the_games(*steps):
    view = (envs := GAMES()).view("player_2", RANDOM)
    then(view, lambda _: step(envs), *steps)


def after_a_failed_opponent(*steps):
    def fail(view):
        view.set_opponent("player_1", lambda observations: None)
        with pytest.raises(sn.VecEnvError, match="got None"):
            step(view)
        view.set_opponent("player_1", RANDOM)

    then(seat_view(), fail, *steps)


for after in (after_a_move_of_the_games, after_a_failed_opponent):
    case("Call its reset()", partial(after, step), partial(after, lambda view: view.reset(), step))
case(
    "The games cannot go on: call reset()",
    lambda: seat_view(lambda observations: None),
    partial(after_a_failed_opponent, lambda view: view.reset(), step),
)


def waiting(seat="p1", max_wait=20, **rules):
    return sn.make_turn_based(partial(games.Opening, **rules)).view(seat, RANDOM, max_wait=max_wait)


case(
    "a seat that gets to move, or with a higher max_wait",
    partial(waiting, opening=30),
    partial(waiting, "p0", opening=30),
    partial(waiting, max_wait=99, opening=30),
)


def after_leaving(limit):
    """The learner makes one move and is out, while the others play on."""
    return sn.make_turn_based(partial(games.Retires, limit=limit)).view("p0", RANDOM, max_wait=20)


case("give it a time limit", partial(after_leaving, None), partial(after_leaving, 9))
case(
    "Set positions up in the env's reset(), through its options",
    lambda: then(GAMES(), lambda envs: envs.set_attr("agent_selection", "player_2"), step),
    lambda: then(sn.make_turn_based(games.Chaos), lambda e: e.reset(options={"board": 7}), step),
)
# Each of these envs is Chaos, less what the advice asks for.
for words, broken in {
    "Make step() call self._was_dead_step(action)": partial(games.Lingers, end=1),
    "Make reset() begin a game that has a move": games.Stillborn,
    "Select a player who is in the game": games.SelectsAStranger,
    "Keep it listed until its step(None)": partial(games.Vanishes, limit=1, end=0, leave=0),
    "zeroes the mover's _cumulative_rewards": partial(games.Stale, end=0, leave=0, limit=99),
    "make step(None) clear env.rewards": partial(games.PaysTwice, end=1),
}.items():
    rules = getattr(broken, "keywords", {})
    case(words, *(partial(sn.make_turn_based, e) for e in (broken, partial(games.Chaos, **rules))))

# Policies.


class Classifier:
    def predict(self, observations):
        return observations["action_mask"].argmax(axis=1)


class Doubled(stock.TransformAction):
    def __init__(self, env):
        super().__init__(env, lambda actions: actions // 2, single_action_space=spaces.Discrete(8))


class DoubledWithMasks(Doubled):
    def action_masks(self):
        return self.env.action_masks().repeat(2, axis=1)


POOL = sn.OpponentPool([RANDOM, Classifier().predict])
case("Begin with [sn.RandomPolicy()]", partial(sn.OpponentPool, []), partial(seat_view, POOL))
case(
    "Add each of its policies instead",
    lambda: sn.OpponentPool([POOL]),
    lambda: seat_view(sn.OpponentPool(POOL.policies)),
)
case("a RandomPolicy() or", partial(seat_view, sn.RandomPolicy), seat_view)
case(
    "pass the method itself: model.predict",
    partial(seat_view, Classifier()),
    partial(seat_view, Classifier().predict),
)
case(
    "an action_masks() of its own",
    lambda: sn.evaluate(Doubled(sn.make_vec(Toy)), RANDOM),
    lambda: sn.evaluate(DoubledWithMasks(sn.make_vec(Toy)), RANDOM),
)
case(
    "add ['player_2']",
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM}),
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM, "player_2": RANDOM}),
)
case(
    "Step and reset the env of all the teams, or make a view",
    lambda: wrappers.NormalizeReward(sn.make_teams(Toy)).by_team["agent"],
    lambda: wrappers.NormalizeReward(sn.make_teams(Toy)),
    lambda: wrappers.NormalizeReward(sn.make_teams(Toy).view("agent")),
)


def resume(*changes):
    (saved := seat_view(POOL, resumable=True)).reset(seed=0)
    view = seat_view(pool := sn.OpponentPool([RANDOM]), resumable=True)
    for change in changes:
        change(view, pool)
    view.load_state_dict(saved.state_dict())
    step(view)


case(
    "with set_opponent or a pool's add",
    resume,
    partial(resume, lambda view, pool: view.set_opponent("player_1", POOL)),
    partial(resume, lambda view, pool: pool.add(Classifier().predict)),
)

# Workers.

LOCK = threading.Lock()
STAY_HERE = "(num_workers=0 and no backend, num_cpus=0, or ConcatVecEnv)"
UNSENDABLE = partial(lambda lock: Short(), LOCK)
for there, here in (
    (partial(sn.make_vec, UNSENDABLE, num_workers=1), partial(sn.make_vec, UNSENDABLE)),
    (
        partial(sn.concat_vec_envs_v1, UNSENDABLE, 2, 2),
        partial(sn.concat_vec_envs_v1, UNSENDABLE, 2, 0),
    ),
    (partial(sn.ProcConcatVecEnv, [UNSENDABLE]), partial(sn.ConcatVecEnv, [UNSENDABLE])),
):
    case(STAY_HERE, there, here)
WORKERS = "num_workers=1 or more (to make_vec or ProcConcatVecEnv), or num_cpus=2 or more"
case(
    WORKERS,
    partial(sn.ConcatVecEnv, [Short], step_timeout=60),
    partial(sn.ProcConcatVecEnv, [Short], num_workers=1, step_timeout=60),
)
case(
    WORKERS,
    partial(sn.concat_vec_envs, Short, 1, step_timeout=60),
    partial(sn.concat_vec_envs, Short, 1, num_cpus=2, step_timeout=60),
)
case("or drop the backend", partial(sn.make_vec, Toy, backend="ray"), partial(sn.make_vec, Toy))
case("or drop it", partial(sn.make_vec, Toy, ray_options={}), partial(sn.make_vec, Toy))

# Options, and calls on a vector env.

case("Leave `direct` at None", partial(sn.make_vec, Toy, direct=True), partial(sn.make_vec, Toy))
case(
    "with with_state=True",
    lambda: then(sn.make_vec(Toy), lambda envs: envs.state()),
    lambda: then(sn.make_vec(Toy, with_state=True), lambda envs: envs.state()),
)
case(
    "reseed_episodes=True",
    partial(sb3.make_vec, Traffic),
    partial(sb3.make_vec, Traffic, reseed_episodes=True),
)
case(
    "and a last one for each that is truncated",
    partial(sn.make_vec, ObservesTheLiving),
    partial(sn.make_vec, Short),
)
for make in (partial(sn.make_vec, Toy, 2), lambda: old(Toy()), partial(sb3.make_vec, Toy, 2)):

    def one_action(make=make):
        (envs := make()).reset()
        envs.step(np.array([0]))

    case("as batch_space(one row's space, num_envs).sample() does", one_action, make)


def mistake(words, wrong, *rights, before=(), **options):
    """A case in which a call on a vector env that has been reset is replaced by another."""
    calls = [
        lambda call=call: then(sn.make_vec(Toy, 2, **options), *before, call)
        for call in (wrong, *rights)
    ]
    case(words, *calls)


ROWS = np.arange(6) < 3
mistake("Use the vector env's reset()", lambda e: e.call("reset"), lambda e: e.reset())
mistake("Use set_attr", lambda e: e.call("length", 3), lambda e: e.set_attr("length", 3))
mistake(
    "Did you mean one of ['length'", lambda e: e.get_attr("lenght"), lambda e: e.get_attr("length")
)
mistake(
    "Call step_async() first",
    lambda e: e.step_wait(),
    lambda e: (e.step_async([0] * 6), e.step_wait()),
)
mistake(
    "Call step_wait() first",
    step,
    lambda e: (e.step_wait(), step(e)),
    before=[lambda e: e.step_async([0] * 6)],
)
mistake(
    "Call send() first",
    lambda e: e.recv(3),
    lambda e: e.recv(2),
    before=[lambda e: e.send([0] * 6)],
)
mistake(
    "Call recv() until", step, lambda e: (e.recv(2), step(e)), before=[lambda e: e.send([0] * 6)]
)
mistake(
    "Pass the rows that recv returned",
    lambda e: e.send([0], [0]),
    lambda e: (e.send([0] * 6), e.send([0] * 3, e.recv(1).rows)),
)
mistake(
    'Call reset(), or reset(options={"reset_mask": rows})',
    step,
    lambda e: (e.reset(), step(e)),
    lambda e: (e.reset(options={"reset_mask": ROWS}), step(e)),
    before=[step] * 5,
    autoreset_mode="Disabled",
)
mistake(
    "reset them in separate calls",
    lambda e: e.reset(options=[{"reset_mask": ROWS}, {}]),
    lambda e: [e.reset(options={"reset_mask": r, "level": i}) for i, r in enumerate((ROWS, ~ROWS))],
)
mistake(
    "Select all or none of them",
    lambda e: e.reset(options={"reset_mask": np.arange(6) < 1}),
    lambda e: e.reset(options={"reset_mask": ROWS}),
)
mistake("or a single int", lambda e: e.reset(seed=[0] * 6), lambda e: e.reset(seed=[0] * 2))
mistake("or a single dict", lambda e: e.reset(options=[{}] * 6), lambda e: e.reset(options={}))
case("Call reset()", lambda: step(sn.make_vec(Toy)), partial(sn.make_vec, Toy))
case(
    "Leave out copies=",
    lambda: sn.make_vec(Stacked, 2).set_attr("num_copies", 2, copies=0),
    lambda: sn.make_vec(Stacked, 2).set_attr("num_copies", 2),
)

# Wrappers.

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
RECORD = wrappers.RecordEpisodeStatistics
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

# Evaluation.

case(
    "such as teams=str",
    lambda: sn.evaluate(sn.make_vec(Toy), RANDOM, 2).outcomes,
    lambda: sn.evaluate(sn.make_vec(Toy), RANDOM, 2, teams=str).outcomes,
)
case(
    "Make one with make_vec",
    partial(sn.evaluate, ONE, RANDOM),
    lambda: sn.evaluate(sn.make_vec(ONE), RANDOM),
)
case(
    "evaluate what make_teams",
    lambda: sn.evaluate(sn.make_vec(Toy), {"agent": RANDOM}),
    lambda: sn.evaluate(sn.make_teams(Toy), {"agent": RANDOM}),
)
case(
    "Put one from sn.wrappers under the adapter",
    lambda: sn.evaluate(VecFrameStack(old(ONE, base_class="stable_baselines3"), 2), RANDOM),
    lambda: sn.evaluate(
        sb3.SB3VecEnv(wrappers.FrameStackObservation(old(ONE).vector_env, 2)), RANDOM
    ),
)


@pytest.mark.parametrize(("words", "call", "cures"), CASES)
def test_the_advice_works(words, call, cures):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module="supersuit_next|tests")
        with pytest.raises((sn.VecEnvError, UserWarning)) as caught:
            play(call)
        assert words in " ".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
        assert cures
        for cure in cures:
            play(cure)


def test_a_video_needs_a_render_mode(tmp_path):
    with pytest.raises(ValueError, match="for a factory, in env_kwargs"):
        wrappers.RecordVideo(sn.make_vec(Toy()), tmp_path)
    for envs in (
        sn.make_vec(Toy(render_mode="rgb_array")),
        sn.make_vec(Toy, env_kwargs={"render_mode": "rgb_array"}),
    ):
        wrappers.RecordVideo(envs, tmp_path).close()


def test_a_lost_worker_under_the_old_names():
    class Exits(Short):
        def step(self, actions):
            if actions["a"]:
                raise SystemExit
            return super().step(actions)

    envs = compat.ProcConcatVec([Exits], None, None, 2, {})
    envs.reset()
    with pytest.raises(sn.WorkerError, match=r"reset\(\) rebuilds the lost copies\.$"):
        envs.step([1, 1])
    envs.reset()
    assert envs.step([0, 0])[1].tolist() == [1, 1]
    envs.close()


def test_dropped_masks_are_told_of_when_they_are_asked_for():
    space = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(4))
    with warnings.catch_warnings(action="error"):
        envs = sn.make_vec(FLAT(Toy(observation_space=space), change_obs_space_fn=lambda _: BOX))
        envs.reset(seed=0)
        step(envs)
    with pytest.warns(UserWarning, match="a wrapper drops them"):
        assert envs.action_masks().all()
