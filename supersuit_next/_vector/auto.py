"""`num_workers="auto"`: time a throwaway copy, and choose the count that should step fastest."""

import operator
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import batch_space

from supersuit_next._backends.processes.pool import Processes
from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.limits import available_cores
from supersuit_next._engine.engine import CLOSE_TIMEOUT, Engine
from supersuit_next._envs.building import BUILD_OPTIONS
from supersuit_next._envs.factories import BatchFactory, Factory, Repeatable, unmarked
from supersuit_next._resume.engine import ResumableEngine
from supersuit_next._shard.commands import Describe

_TRIAL_SECONDS = 0.2
_MOST_IN_A_TRIAL = 4096
_MOST_BUILT_SINGLY = 256  # a real instance may take milliseconds and megabytes
_WORKERS_AT_ALL = 100e-6  # the seconds that using workers at all adds to a step
_PER_WORKER = 20e-6  # and that each worker adds


def choose_workers(
    make_factories: Callable[[], Sequence[Factory]],
    num_copies: int,
    options: Mapping[str, Any],
    teams: Any,
) -> int:
    """The number of workers to use, which may be 0.

    A trial runs in a worker of its own, so nothing that the env does is seen in this process.
    """
    most = min(available_cores(), num_copies)
    if most < 2:
        return 0
    kept = {name: options[name] for name in (*BUILD_OPTIONS, "step_timeout") if name in options}
    with ExitStack() as stack:

        def start(count: int) -> Engine:
            engine = ResumableEngine(Processes(count, 1), make_factories()[:count], kept, teams)
            stack.callback(_close, engine)
            return engine

        try:
            engine = start(1)
        except VecEnvError:
            return 0  # it cannot run on a worker, and any other fault shows when it is built here
        try:
            seconds = _step_seconds(engine)
            if engine.ask("describe it", Describe, [0])[0].name == "batched":
                # Each worker pays a batch's fixed cost anew, so only the rest can be shared out.
                first, *_, last = make_factories()
                shared = first is last and isinstance(unmarked(first), Repeatable | BatchFactory)
                many = min(num_copies, _MOST_IN_A_TRIAL if shared else _MOST_BUILT_SINGLY)
                seconds = max(0.0, _step_seconds(start(many)) - seconds) / (many - 1)
        except VecEnvError:
            return most  # it refuses random actions, and few real envs are too quick for workers
    return best_count(seconds, num_copies, most)


def best_count(step_seconds: float, num_copies: int, most: int) -> int:
    """The quickest count from 0 to `most`. A step lasts as long as the fullest worker's."""

    def seconds(workers: int) -> float:
        if not workers:
            return num_copies * step_seconds
        return -(-num_copies // workers) * step_seconds + _WORKERS_AT_ALL + workers * _PER_WORKER

    return min(range(most + 1), key=seconds)


def _step_seconds(engine: Engine) -> float:
    """The time that one step takes inside the worker."""
    copies = engine.layout.num_copies
    spaces = [batch_space(t.action.space, len(t.agents) * copies) for t in engine.layout.teams]
    turn_based, rng = engine.spec.turn_based, np.random.default_rng(0)
    engine.reset(0, None)
    steps: list[float] = []
    round_trips: list[float] = []  # to the worker and back, with nothing to do there
    deadline = time.perf_counter() + _TRIAL_SECONDS
    while time.perf_counter() < deadline:
        actions = [space.sample() for space in spaces]
        if isinstance(own := engine.layout.teams[0].action.space, Discrete) and turn_based:
            # An illegal move would end the game, or be refused.
            masks = engine.action_masks(0, range(copies))
            actions = [own.start + (masks * (1 + rng.random(masks.shape))).argmax(axis=1)]
        began = time.perf_counter()
        engine.send(actions)
        engine.recv()
        stepped = time.perf_counter()
        engine.apply("time a call", operator.is_, [0])
        steps.append(stepped - began)
        round_trips.append(time.perf_counter() - stepped)
    return max(0.0, statistics.median(steps) - statistics.median(round_trips))


def _close(engine: Engine) -> None:
    with suppress(VecEnvError):
        engine.close(CLOSE_TIMEOUT)
