"""The advice in an error or a warning works from the call that gave it.

A case is the words of the advice, a call that gets it, and that call again with each cure.
"""

import copy
import tempfile
import threading
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as stock
from mpe2 import simple_push_v3, simple_spread_v4
from pettingzoo.classic import rps_v2, tictactoe_v3
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

import supersuit_next as sn
from supersuit_next import compat, sb3, wrappers
from tests.api.turn_based import games
from tests.compat.script_envs import ObservesTheLiving, Short, Traffic
from tests.resuming.test_vector_env import Levels, Saver
from tests.shard.batched_toys import Stacked
from tests.toys import Toy

CASES = []
RANDOM = sn.RandomPolicy(seed=0)
RECORD = wrappers.RecordEpisodeStatistics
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

# Batched envs.


class Lockstep(Stacked):
    lockstep = True


def spoiled(spoil, **toy):
    """A vector env of batched toys, whose results go through `spoil`."""
    return sn.make_vec(partial(Stacked, make=partial(Toy, **toy), spoil=lambda _, r: spoil(r)))


BATCHED = partial(sn.make_vec, Stacked, 2)
MASKS = np.ones((1, 3, 4), bool)
case(
    "Leave out copies= and per_copy=, or give single copies their values in the options",
    lambda: BATCHED().set_attr("level", [1, 2], per_copy=True),
    lambda: BATCHED().set_attr("level", 2),
    lambda: BATCHED().reset(options=[{"level": 1}, {"level": 2}]),
)
case(
    "Use step(), or step_async() and step_wait()",
    lambda: then(sn.make_vec(Lockstep), lambda e: e.send([0] * 3)),
    partial(sn.make_vec, Lockstep),
    lambda: then(sn.make_vec(Lockstep), lambda e: (e.step_async([0] * 3), e.step_wait())),
)
for make in (sn.make_vec, sn.make_teams, sb3.make_vec, sn.concat_vec_envs_v1):
    case(
        "factory must have a num_copies argument with no default",
        partial(make, lambda num_copies=2: Stacked(num_copies), 2),
        partial(make, lambda num_copies: Stacked(num_copies), 2),
    )
    case(
        "Pass the argument on",
        partial(make, lambda num_copies: Stacked(1), 2),
        partial(make, lambda num_copies: Stacked(num_copies), 2),
    )
    case("Pass its class", lambda make=make: make(Stacked(2), 3), partial(make, Stacked, 3))
case(
    "Expected a BatchedResult",
    partial(spoiled, tuple),
    partial(spoiled, lambda result: sn.BatchedResult(*result)),
)
case(
    "its masks as action_masks",
    partial(
        spoiled,
        lambda result: result._replace(observations={**result[0], "action_mask": MASKS}),
        observation_space=DICT,
    ),
    partial(spoiled, lambda result: result._replace(action_masks=MASKS), observation_space=DICT),
)

# Resuming.

RESUMABLE = partial(sn.make_vec, num_copies=2, resumable=True)


def resumed(make, make_again=None, edit=lambda envs: None, **arguments):
    """Save a run some games in, and step a second vector env on from there."""
    with closing(make()) as envs, closing((make_again or make)()) as other:
        envs.reset()
        edit(envs)
        for _ in range(12):  # more than any first game lasts, which even a Saver replays
            step(envs)
        other.load_state_dict(envs.state_dict(), **arguments)
        step(other)


class Unsaved(Saver):
    get_state = None


class SavesAllInside(BaseParallelWrapper):
    def get_state(self):
        return self.env.get_state()

    def set_state(self, state):
        self.env.set_state(state)


class Drifts(Stacked):
    """Its games depend on how many there have been, unless it `forgets`."""

    forgets = False

    def reset(self, copies, seeds, options):
        self.level = 0 if self.forgets else self.level + 1
        return super().reset(copies, [seed + self.level for seed in seeds], options)


class Saves(stock.ClipReward):
    def get_state(self):
        return 0

    def set_state(self, state):
        pass


def curriculum(copy, episode):
    return {"level": episode}


def with_curriculum():
    (envs := RESUMABLE(Levels)).set_autoreset_options(curriculum)
    return envs


def edited_before():
    (envs := RESUMABLE(Levels)).set_attr("steps", np.int64(1))
    return envs


for make in (sn.make_vec, sn.make_teams, sb3.make_vec):
    case(
        "Make it with resumable=True",
        partial(resumed, partial(make, Levels)),
        partial(resumed, partial(make, Levels, resumable=True)),
    )
case(
    "Make it with make_vec or sb3.make_vec, and resumable=True",
    partial(resumed, lambda: old(Levels(), base_class="stable_baselines3")),
    partial(resumed, lambda: sb3.make_vec(Levels(), 2, resumable=True)),
)
case(
    "Drop reseed_episodes=False",
    partial(RESUMABLE, Levels, reseed_episodes=False),
    partial(RESUMABLE, Levels),
)
for factory in (Unsaved, lambda: BaseParallelWrapper(Saver())):
    case(
        'load again with on_mismatch="truncate". To resume them, give the env, outside any '
        "wrappers, get_state() and set_state(state)",
        partial(resumed, partial(RESUMABLE, factory)),
        partial(resumed, partial(RESUMABLE, factory), on_mismatch="truncate"),
        partial(resumed, partial(RESUMABLE, Saver)),
        partial(resumed, partial(RESUMABLE, lambda: SavesAllInside(Saver()))),
    )
case(
    "make each reset of the BatchedEnv set all that its copies' games depend on",
    partial(resumed, partial(RESUMABLE, Drifts)),
    partial(resumed, partial(RESUMABLE, Drifts), on_mismatch="truncate"),
    partial(resumed, partial(RESUMABLE, type("Forgets", (Drifts,), {"forgets": True}))),
)
LEVELS = partial(RESUMABLE, Levels)
case(
    "or use set_attr",
    partial(resumed, LEVELS, edit=lambda envs: envs.call("__setattr__", "note", 1)),
    partial(resumed, LEVELS, edit=lambda envs: envs.set_attr("bonus", 1)),
)
case(
    "load into a new vector env", partial(resumed, LEVELS, edited_before), partial(resumed, LEVELS)
)
case(
    "Give this vector env that function first",
    partial(resumed, with_curriculum, LEVELS),
    partial(resumed, partial(LEVELS, autoreset_options=curriculum), with_curriculum),
)
case(
    "Load it into one that is made the same way",
    partial(resumed, lambda: wrappers.NormalizeReward(LEVELS()), LEVELS),
    partial(resumed, lambda: wrappers.NormalizeReward(LEVELS())),
)
case(
    "use numbers, strings, NumPy arrays, and lists, tuples, sets and dicts of those",
    partial(resumed, LEVELS, edit=lambda envs: envs.set_attr("reuse", range(0))),
    partial(resumed, LEVELS, edit=lambda envs: envs.set_attr("reuse", [(1, "a"), {2: {3}}, MASKS])),
)
case(
    "Use one from sn.wrappers, or give it get_state() and set_state(state)",
    partial(resumed, lambda: RECORD(stock.ClipReward(LEVELS(), 0, 1))),
    partial(resumed, lambda: wrappers.NormalizeReward(LEVELS())),
    partial(resumed, lambda: RECORD(Saves(LEVELS(), 0, 1))),
)


def against(*policies, then_add=()):
    pool = sn.OpponentPool(policies, seed=0)
    view = GAMES(resumable=True).view("player_1", opponents=pool)
    for policy in then_add:
        pool.add(policy)
    return view


PLAYERS = sn.RandomPolicy(seed=0), sn.RandomPolicy(seed=1)
case(
    "with set_opponent or a pool's add",
    partial(resumed, partial(against, *PLAYERS), partial(against, PLAYERS[0])),
    partial(
        resumed, partial(against, *PLAYERS), partial(against, PLAYERS[0], then_add=PLAYERS[1:])
    ),
)


def checkpoint(envs, when):
    """Train for one update, and save from the callback's method of this name, or at the end."""
    model = PPO("MlpPolicy", envs, n_steps=2, batch_size=2, n_epochs=1, device="cpu")
    with tempfile.TemporaryDirectory() as folder:

        def save(*_):
            sb3.save_checkpoint(Path(folder, "run.pt"), model)
            return True

        model.learn(
            1, type("Callback", (BaseCallback,), {"_on_step": lambda _: True, when: save})()
        )
        save()


case(
    "after learn() has run to its end, or in a callback's _on_rollout_start",
    *(
        lambda when=when: checkpoint(sb3.make_vec(Levels, resumable=True), when)
        for when in ("_on_rollout_end", "never", "_on_rollout_start")
    ),
)
case(
    "come from sb3.make_vec(..., resumable=True)",
    partial(checkpoint, "CartPole-v1", "never"),
    lambda: checkpoint(sb3.make_vec("CartPole-v1", 1, resumable=True), "never"),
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
