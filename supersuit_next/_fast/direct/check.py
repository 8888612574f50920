"""Run an env both ways and report the first difference."""

import copy
import pickle
import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space
from pettingzoo import ParallelEnv

from supersuit_next._core.arguments import count
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._fast.direct.driver import direct_driver
from supersuit_next._preprocess.wrappers import Parallel

AgentPolicy = Callable[[Any, Any], Any]

_STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")
_RETURNED = {"reset": ("observation", "info"), "step": _STEP_FIELDS}
_ORDER = ("error", *_STEP_FIELDS, "state", "agents")  # in which fields are compared
_ABSENT = "<absent>"


@dataclass(frozen=True, kw_only=True, eq=False)
class DirectDriveDifference:
    """The first place where direct drive and the plain path disagreed.

    Attributes:
        episode: The episode, counted from 0.
        step: The step within it, counted from 1. The reset is step 0.
        agent: Whose value it is, or None for `"agents"`, `"state"` and `"error"`.
        field: `"observation"`, `"reward"`, `"terminated"`, `"truncated"`, `"info"`, `"agents"`,
            `"state"`, or `"error"` if only one side raised.
        plain: The plain path's value, or `"<absent>"` if it gave none.
        direct: The direct path's value, likewise.
    """

    episode: int
    step: int
    agent: Any
    field: str
    plain: Any
    direct: Any

    def __str__(self) -> str:
        whose = "" if self.agent is None else f" of {self.agent!r}"
        a, b, where = self.plain, self.direct, ""
        # A large array prints abridged, which would hide the entry that matters.
        if isinstance(a, np.ndarray) and a.size > 1 and _same_layout(a, b):
            index = next((i for i in np.ndindex(a.shape) if not _same(a[i], b[i])), ())
            a, b, where = a[index], b[index], f", first at index {list(index)}"
        return (
            f"episode {self.episode}, step {self.step}, {self.field}{whose}{where}:\n"
            f"  plain:  {a!r}\n  direct: {b!r}"
        )


@dataclass(frozen=True, kw_only=True)
class DirectDriveReport:
    """What `check_direct_drive` found. It is true if there was no difference.

    Attributes:
        difference: The first difference, or None.
        steps: How many steps agreed.
        finished_episodes: How many episodes agreed up to their end, rather than to `max_steps`.
        repeatable: False if two plain runs differ as well, so that the difference says nothing
            about direct drive. That is tried only once there is a difference.
    """

    difference: DirectDriveDifference | None
    steps: int
    finished_episodes: int
    repeatable: bool = True

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference is None:
            return (
                f"Direct drive matched the plain path over {self.steps} steps "
                f"(episodes that ran to their end: {self.finished_episodes})."
            )
        advice = (
            "Do not pass direct=True for this env."
            if self.repeatable
            else "Two plain runs differ too: make reset(seed=...) fix all of the env's randomness."
        )
        return f"Direct drive differs from the plain path at {self.difference}\n{advice}"


def check_direct_drive(
    env_fn: Callable[[], Parallel],
    *,
    episodes: int = 3,
    seed: int = 0,
    max_steps: int = 1000,
    policy: AgentPolicy | None = None,
) -> DirectDriveReport:
    """Find out whether `direct=True` changes an env's results.

    Two fresh instances get the same seed and actions, one by the plain path and one directly.
    All that `reset` and `step` return, and `agents`, is compared bit for bit, and so is `state()`
    after each episode. Both instances are closed. The global `random` and `numpy.random`
    generators are seeded alike for the two, and the caller's are put back.

    Args:
        env_fn: Returns a new parallel env at each call.
        episodes: How many episodes to play. Only the first reset is seeded, as in training.
        seed: Seeds that reset and the random actions.
        max_steps: An episode is cut short after this many steps.
        policy: `policy(agent, observation)` gives an action. The default picks at random, within
            a Discrete space's `action_mask` if the observation or info has one.

    Raises:
        TypeError: `env_fn` is not a factory of parallel envs, `policy` is not callable, or a
            number is not an integer.
        ValueError: A number is out of range, or the env's structure does not allow direct drive.
            An exception that the env raises on both paths passes through.
    """
    if not callable(env_fn):
        raise VecEnvTypeError(
            f"Expected env_fn to be a function that builds an env, got {type(env_fn).__name__}. "
            "Pass `parallel_env` itself, or a lambda that calls it."
        )
    if policy is not None and not callable(policy):
        raise VecEnvTypeError(f"Expected a function policy(agent, observation), got {policy!r}.")
    episodes = count("episodes", episodes, least=1)
    max_steps = count("max_steps", max_steps, least=1)
    seed = count("seed", seed, least=0)

    def against_plain(direct: bool) -> DirectDriveReport:
        with ExitStack() as stack:
            plain = _Side(env_fn, False, seed, stack)
            other = _Side(env_fn, direct, seed, stack)
            if plain.env.unwrapped is other.env.unwrapped:
                raise VecEnvValueError(
                    "Expected env_fn to build a new env at each call, but it gave the same one "
                    "twice. Construct the env inside the function."
                )
            return _play(plain, other, episodes, seed, max_steps, policy)

    report = against_plain(True)
    return report or replace(report, repeatable=bool(against_plain(False)))


class _Side:
    """One of the two instances, with global generators of its own and its latest results."""

    def __init__(
        self, env_fn: Callable[[], Parallel], direct: bool, seed: int, stack: ExitStack
    ) -> None:
        self._generators: tuple[Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed % 2**32).get_state(),
        )
        env = self._call(env_fn)
        if not isinstance(env, ParallelEnv):
            raise VecEnvTypeError(
                f"Expected env_fn to return a ParallelEnv, got {type(env).__name__}. For an AEC "
                "env whose agents act in cycles, return aec_to_parallel(env). For a turn-based "
                "game, compare runs of make_turn_based with and without direct=False."
            )
        stack.callback(env.close)
        self.env = direct_driver(env, direct)
        self.results: dict[tuple[str, Any], Any] = {}  # by field and agent

    def run(self, method: str, *args: Any, **kwargs: Any) -> None:
        """Call a method of the env, and keep what it returned or raised in `results`."""
        try:
            # The env may keep or change an action, and the other side needs it too.
            returned = self._call(getattr(self.env, method), *copy.deepcopy(args), **kwargs)
        except Exception as error:
            self.results = {("error", None): error}
            return
        self.results = {("agents", None): list(self.env.agents)}
        if method == "state":
            self.results["state", None] = _keep(returned)
        else:
            for field, values in zip(_RETURNED[method], returned, strict=True):
                self.results |= {(field, agent): _keep(each) for agent, each in values.items()}

    def is_over(self) -> bool:
        """Tell whether no agent is left to act."""
        get = self.results.get
        return all(
            get(("terminated", each)) or get(("truncated", each)) for each in self.env.agents
        )

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._swap_generators()
        try:
            return function(*args, **kwargs)
        finally:
            self._swap_generators()

    def _swap_generators(self) -> None:
        waiting, self._generators = self._generators, (random.getstate(), np.random.get_state())
        random.setstate(waiting[0])
        np.random.set_state(waiting[1])


def _keep(value: Any) -> Any:
    """A copy if one can be made, since the other instance may write to the same memory."""
    try:
        return snapshot(value)
    except Exception:
        return value


def _play(
    plain: _Side, other: _Side, episodes: int, seed: int, max_steps: int, policy: AgentPolicy | None
) -> DirectDriveReport:
    policy = policy or _random_policy(plain, seed)
    steps = finished = 0

    def both(method: str, *args: Any, **kwargs: Any) -> DirectDriveDifference | None:
        plain.run(method, *args, **kwargs)
        other.run(method, *args, **kwargs)
        if ("error", None) in plain.results and ("error", None) in other.results:
            if method == "state":  # It is optional.
                return None
            raise plain.results["error", None]
        for field, agent in sorted(plain.results | other.results, key=lambda k: _ORDER.index(k[0])):
            a, b = (side.results.get((field, agent), _ABSENT) for side in (plain, other))
            if not _same(a, b):
                return DirectDriveDifference(
                    episode=episode, step=step, agent=agent, field=field, plain=a, direct=b
                )
        return None

    for episode in range(episodes):
        step = 0
        difference = both("reset", seed=None if episode else seed)
        while difference is None and step < max_steps and not plain.is_over():
            step += 1
            seen = {agent: plain.results.get(("observation", agent)) for agent in plain.env.agents}
            difference = both("step", {each: snapshot(policy(each, seen[each])) for each in seen})
            steps += difference is None
        over = difference is None and plain.is_over()
        # Not at every step: state() might refresh something, and so hide a difference.
        difference = difference or both("state")
        if difference:
            break
        finished += over
    return DirectDriveReport(difference=difference, steps=steps, finished_episodes=finished)


def _random_policy(side: _Side, seed: int) -> AgentPolicy:
    rng = np.random.default_rng(seed)
    spaces: dict[Any, Space[Any]] = {}

    def policy(agent: Any, observation: Any) -> Any:
        if agent not in spaces:
            # A copy, since sampling from the env's own space would change one side only.
            spaces[agent] = copy.deepcopy(side.env.action_space(agent))
            spaces[agent].seed(int(rng.integers(2**31)))
        space = spaces[agent]
        if isinstance(space, Discrete):
            for source in (observation, side.results.get(("info", agent))):
                if isinstance(source, Mapping) and "action_mask" in source:
                    return space.sample(mask=np.asarray(source["action_mask"], dtype=np.int8))
        return space.sample()

    return policy


def _same_layout(a: Any, b: Any) -> bool:
    return type(a) is type(b) and a.dtype == b.dtype and a.shape == b.shape


def _same(a: Any, b: Any) -> bool:
    """Compare bit for bit, types included. NaN equals NaN, and 0.0 does not equal -0.0."""
    if type(a) is not type(b):
        return False
    if isinstance(a, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray | np.generic | float):
        a, b = np.asarray(a), np.asarray(b)
        if not _same_layout(a, b):
            return False
        return _same(a.tolist(), b.tolist()) if a.dtype.hasobject else a.tobytes() == b.tobytes()
    try:
        if a is b or a == b:
            return True
    except Exception:  # Such as a tensor, or a dataclass that holds an array.
        if hasattr(a, "__array__"):
            return _same(np.asarray(a), np.asarray(b))
    # Objects of two instances may be alike without an `==` that says so.
    try:
        return pickle.dumps(a) == pickle.dumps(b)
    except Exception:
        return False
