"""When a real mpe2 instance may hand its game to the batched code, and taking it back."""

import copy as copying
import gc
import sys
import weakref
from collections import Counter
from collections.abc import Hashable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import conversions
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct import actions
from supersuit_next._fast.direct.route import find_route
from supersuit_next._fast.mpe2 import catalog
from supersuit_next._fast.mpe2.base import Particles
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS
from supersuit_next._fast.padding import beneath_padding

_TRIAL_COPIES = 17  # enough for NumPy's vector instructions, and one over
_TRIAL_STEPS = 4
_WALKED = ("mpe2", "pettingzoo", "supersuit_next")
_METHODS = frozenset({"reset", "step", "state", "observation_space", "action_space"})
_NEVER_SHARED = frozenset({"screen", "game_font", "np_random"})
_rounds_alike: dict[Hashable, bool] = {}


def is_mpe2(raw: object) -> bool:
    """Whether an innermost env is one of mpe2's, or a subclass of one."""
    return any(kind.__module__.startswith("mpe2.") for kind in type(raw).__mro__)


def is_mpe2s_factory(factory: Any) -> bool:
    """Whether it is one of mpe2's `parallel_env` functions, perhaps with some arguments bound."""
    while type(factory) is partial:
        factory = factory.func
    modules = map(sys.modules.get, catalog.BY_MODULE)
    is_unwrapped = getattr(factory, "__globals__", None) is vars(conversions)
    return is_unwrapped and any(getattr(each, "parallel_env", None) is factory for each in modules)


def obstacle(env: Any) -> str | None:
    """Why this env's wrappers or code keep it from being batched, if they do."""
    *wrappers, raw = layers(env)
    core = beneath_padding(env)
    if type(core) is not aec_to_parallel_wrapper:
        return f"batched mpe2 cannot see through {type(core).__name__}"
    route = find_route(core, force=False)
    if isinstance(route, str):
        return route
    if any(not _METHODS.isdisjoint(vars(wrapper)) for wrapper in wrappers):
        return "a method has been replaced on one of its wrappers"
    if (reason := catalog.foreign(raw)) is not None:
        return reason
    if (route.gate is actions.clipped) != bool(raw.continuous_actions):
        return "its actions are not checked as mpe2's parallel_env checks them"
    if type(raw.np_random) is not np.random.Generator:
        return "its np_random is not a NumPy Generator"
    return None


def unsupported(raw: Any) -> str | None:
    """Why the instance's constants cannot be batched here. Equal signatures get one answer."""
    if (reason := catalog.unsupported(raw)) is not None:
        return reason
    # These decide which of NumPy's routines a game uses.
    settings = (getattr(raw.scenario, name, None) for name in SIGHT_SETTINGS)
    kind = type(raw), bool(raw.continuous_actions), len(raw.world.entities), *map(type, settings)
    if kind not in _rounds_alike:
        twin = copying.copy(raw)  # which runs its constructor again
        if (reason := catalog.unsupported(twin)) is not None:
            return reason
        _rounds_alike[kind] = _trial(twin)
    return None if _rounds_alike[kind] else "NumPy rounds arrays differently on this platform"


def take_after(raw: Any, spare: Any) -> None:
    """Give a new instance the spare's constants, since mpe2 may have been patched in between."""
    shared = {name: value for name, value in vars(spare).items() if name not in _NEVER_SHARED}
    vars(raw).update(copying.deepcopy(shared))


def store(batch: Particles, slot: int, env: Any) -> None:
    """Make the env, wrappers and all, as it would be had it played that copy's game."""
    *wrappers, raw = layers(env)
    batch.store(slot, raw)
    beneath_padding(env).agents = raw.agents[:]
    for wrapper in wrappers:
        if "_has_reset" in vars(wrapper):
            vars(wrapper).update(_has_reset=True, _has_updated=True)


def load(game: Particles, env: Any, playing: list[Any]) -> str | None:
    """Make the env's game that of a one-copy batch, or say why not. Its rows show `playing`."""
    raw = layers(env)[-1]
    if playing and not playing == env.agents == raw.agents:
        return "its agents were changed during the game"
    return game.load(0, raw)


def is_held(owner: object) -> bool:
    """Whether anything besides `owner` refers to a part of the env that it holds.

    Such a reference could be used to watch or edit the game at any moment. So each part's
    references are counted, and compared with those that the other parts account for.
    """
    parts, inside = _parts(owner)
    parts.append(object())  # nobody holds it, so it shows what counting itself adds
    outside = [sys.getrefcount(part) - inside[id(part)] for part in parts]
    return max(outside) > outside[-1] or any(map(weakref.getweakrefcount, parts))


def _parts(owner: object) -> tuple[list[Any], Counter[int]]:
    """The layers, the world's objects and their arrays and lists, and the references among them."""
    inside: Counter[int] = Counter()
    parts, todo = [], [(owner, False)]
    while todo:
        value, in_world = todo.pop()
        for child in gc.get_referents(value):
            kind = type(child)
            package = kind.__module__.partition(".")[0]
            if package not in _WALKED and kind not in (dict, list, tuple, MethodType, np.ndarray):
                continue
            inside[id(child)] += 1
            if inside[id(child)] == 1:
                is_env = isinstance(child, ParallelEnv | AECEnv)
                todo.append((child, not is_env and (in_world or package == "mpe2")))
                if is_env or package == "mpe2" or (in_world and kind in (list, np.ndarray)):
                    parts.append(child)
    return parts, inside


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
