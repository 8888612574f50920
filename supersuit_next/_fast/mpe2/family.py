"""mpe2 as a `Family`, and the trial which shows that this platform rounds arrays as mpe2 does."""

import copy as copying
from collections.abc import Hashable
from typing import Any

import numpy as np
from pettingzoo.utils import conversions

from supersuit_next._fast.direct import actions
from supersuit_next._fast.direct.route import find_route
from supersuit_next._fast.family import Family, Games
from supersuit_next._fast.mpe2 import catalog
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS

_TRIAL_COPIES = 17  # enough for NumPy's vector instructions, and one over
_TRIAL_STEPS = 4
_rounds_alike: dict[Hashable, bool] = {}  # the result of each trial so far


class Mpe2(Family):
    """All twelve of mpe2's envs."""

    classes = catalog.MODULES_BY_CLASS
    settings = frozenset(
        {"max_cycles", "local_ratio", "continuous_actions", "benchmark_data"}
        | {"render_mode", "dynamic_rescaling", "width", "height", "max_size"}
    )
    not_copied = frozenset({"screen", "game_font"})

    def signature(self, raw: Any) -> Hashable:
        return catalog.signature(raw)

    def build(self, raw: Any, num_copies: int) -> Games | str:
        reason = catalog.unsupported(raw) or _rounding_obstacle(raw)
        return reason or catalog.build(raw, num_copies)

    def obstacle(self, env: Any) -> str | None:
        route = find_route(env, force=False)  # which also looks for edits to the scenario
        if isinstance(route, str):
            return route
        raw: Any = route.raw
        if (route.gate is actions.clipped) != bool(raw.continuous_actions):
            return "its actions are not checked as mpe2's parallel_env checks them"
        if type(raw.np_random) is not np.random.Generator:
            return "its np_random is not a NumPy Generator"
        return None


def _rounding_obstacle(raw: Any) -> str | None:
    """The reason, if batched games like this one fail their trial on this platform."""
    # These decide which of NumPy's routines a game uses.
    settings = (getattr(raw.scenario, name, None) for name in SIGHT_SETTINGS)
    kind = type(raw), bool(raw.continuous_actions), len(raw.world.entities), *map(type, settings)
    if kind not in _rounds_alike:
        twin = copying.copy(raw)  # which runs its constructor again
        if (reason := catalog.unsupported(twin)) is not None:
            return reason
        _rounds_alike[kind] = _trial(twin)
    return None if _rounds_alike[kind] else "NumPy rounds arrays differently on this platform"


def _trial(twin: Any) -> bool:
    """Whether a throwaway instance and the batched code agree, in games with contacts too."""
    plain: Any = conversions.aec_to_parallel(twin)
    batch, copies = catalog.build(twin, _TRIAL_COPIES), np.arange(_TRIAL_COPIES)
    agents, rng = twin.possible_agents, np.random.default_rng(0)
    for seed, crowding in enumerate((1.0, 0.1)):
        plain.reset(seed=seed)
        batch.reset(copies, [seed] * len(copies), [None] * len(copies))
        batch.pos *= crowding
        for entity in twin.world.entities:
            entity.state.p_pos = entity.state.p_pos * crowding
        for _ in range(_TRIAL_STEPS):
            if not plain.agents:
                break
            actions = {agent: _random_action(twin.action_space(agent), rng) for agent in agents}
            result = batch.step(copies, {a: np.array([actions[a]] * len(copies)) for a in agents})
            rewards = plain.step(actions)[1]
            ours = batch.state(copies), result.rewards
            theirs = twin.state(), np.array([rewards[agent] for agent in agents])
            pairs = zip(ours, theirs, strict=True)
            if any(a.tobytes() != b.tobytes() * len(copies) for a, b in pairs):
                return False
    return True


def _random_action(space: Any, rng: np.random.Generator) -> Any:
    return rng.random(space.shape, np.float32) if space.shape else rng.integers(space.n)
