"""`num_workers="auto"`: time a throwaway copy, and choose the count that should step fastest."""

import operator
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from gymnasium.vector.utils import batch_space

from supersuit_next._backends.processes.pool import Processes
from supersuit_next._engine.engine import CLOSE_TIMEOUT, Engine
from supersuit_next._envs.building import BUILD_OPTIONS, Factory
from supersuit_next._util.errors import VecEnvError
from supersuit_next._util.limits import available_cores

_TRIAL_SECONDS = 0.2
_HANDOFF = 100e-6  # the seconds that using workers at all adds to a step
_PER_WORKER = 20e-6  # and that each worker adds


def choose_workers(
    make_factory: Callable[[], Factory], num_copies: int, options: Mapping[str, Any], teams: Any
) -> int:
    """The number of workers to use, which may be 0.

    The trial runs in a worker of its own, so nothing that the env does is seen in this process.
    """
    most = min(available_cores(), num_copies)
    if most < 2:
        return 0
    kept = (*BUILD_OPTIONS, "step_timeout")
    try:
        factory = make_factory()
        engine = Engine(
            Processes(1, 1), [factory], {k: options[k] for k in kept if k in options}, teams
        )
    except VecEnvError:
        return 0  # it cannot run on a worker, and any other fault shows when it is built here
    try:
        return best_count(_step_seconds(engine), num_copies, most)
    except VecEnvError:
        return most  # it refuses random actions, and few real envs are too quick for workers
    finally:
        with suppress(VecEnvError):
            engine.close(CLOSE_TIMEOUT)


def best_count(step_seconds: float, num_copies: int, most: int) -> int:
    """The quickest count from 0 to `most`. A step lasts as long as the fullest worker's."""

    def seconds(workers: int) -> float:
        if not workers:
            return num_copies * step_seconds
        return -(-num_copies // workers) * step_seconds + _HANDOFF + workers * _PER_WORKER

    return min(range(most + 1), key=seconds)


def _step_seconds(engine: Engine) -> float:
    """The time that one step takes inside the worker."""
    spaces = [batch_space(team.action.space, len(team.agents)) for team in engine.layout.teams]
    engine.reset(0, None)
    steps: list[float] = []
    errands: list[float] = []  # there and back with nothing to do
    deadline = time.perf_counter() + _TRIAL_SECONDS
    while time.perf_counter() < deadline:
        actions = [space.sample() for space in spaces]
        began = time.perf_counter()
        engine.send(actions)
        engine.receive_all()
        stepped = time.perf_counter()
        engine.apply("time a call", operator.is_, [0])
        steps.append(stepped - began)
        errands.append(time.perf_counter() - stepped)
    return max(0.0, statistics.median(steps) - statistics.median(errands))
