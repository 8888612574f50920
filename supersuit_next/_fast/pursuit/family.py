"""Pursuit as a `Family`: which instances can be batched, and how a game moves to and from one.

Throughout, `game` is `raw.env`, the object in which PettingZoo keeps the settings and the map.
"""

import sys
from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from supersuit_next._fast.direct.route import class_name, find_route
from supersuit_next._fast.family import Family, Games
from supersuit_next._fast.pursuit.game import CAUGHT, MOVES, STAY, PursuitRules

_PACKAGE = "pettingzoo.sisl.pursuit"
_UTILS = ("agent_layer", "agent_utils", "controllers", "discrete_agent", "two_d_maps")
_SIZES = ("x_size", "y_size", "n_pursuers", "n_evaders", "obs_range")
_NUMBERS = (
    *("max_cycles", "n_catch", "constraint_window"),
    *("tag_reward", "catch_reward", "urgency_reward", "local_ratio"),
)
# Attributes of agents and layers that PettingZoo never reads, or always writes first.
_SCRATCH = frozenset({"random_state", "temp_pos", "global_state"})
# What reading an instance can raise, after an edit of the wrong type, shape or size.
_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class PursuitGames(PursuitRules):
    """The rules, with the means to move a game to and from an instance."""

    def __init__(self, raw: Any, num_copies: int) -> None:
        super().__init__(raw, num_copies)
        self._agent_class = sys.modules[f"{_PACKAGE}.utils.discrete_agent"].DiscreteAgent
        self._layer_class = sys.modules[f"{_PACKAGE}.utils.agent_layer"].AgentLayer

    def store(self, slot: int, raw: Any) -> None:
        game = raw.env
        for owner, attributes in self._attributes(slot, raw):
            vars(owner).update(attributes)
        for holder in (game.evader_controller, game.pursuer_controller):
            if hasattr(holder, "rng"):
                holder.rng = game.np_random

        # The rest is what the last step left behind, and the next replaces without reading.
        count = len(self.possible_agents)
        paid, unclaimed = self.last_paid[slot].copy(), self.unclaimed[slot]
        if not self.frames[slot]:
            paid = unclaimed = [0] * count
        game.latest_reward_state = paid
        raw.rewards = dict(zip(raw.agents, paid, strict=False))
        raw._cumulative_rewards = dict(zip(raw.agents, unclaimed, strict=False))

    def load(self, slot: int, raw: Any) -> str | None:
        """Read the game, and check that storing it would give `raw` as it is."""
        slots = np.array([slot])
        alone = self.extract(slots)
        try:
            if reason := alone._read(raw):
                return reason
            for owner, attributes in alone._attributes(0, raw):
                for name, value in attributes.items():
                    if not _same(value, getattr(owner, name)):
                        return f"`{name.lstrip('_')}` was changed during the game"
        except _MALFORMED as error:
            return f"its game cannot be read ({error!r})"
        self.commit(slots, alone)
        return None

    def load_generator(self, slot: int, raw: Any) -> None:
        self.rngs[slot] = raw.env.np_random

    def attribute(self, name: str) -> Sequence[Any] | None:
        return self.steps.tolist() if name == "steps" else None

    def _read(self, raw: Any) -> str | None:
        """Take `raw`'s game, where `self` has one copy, or return why the rules do not cover it."""
        game = raw.env
        agents = game.pursuer_layer.allies + game.evader_layer.allies
        on_map = np.append(np.ones(game.n_pursuers, bool), ~game.evaders_gone)
        self.cells[0] = CAUGHT
        self.cells[0, on_map] = [self.cell(*agent.current_pos.tolist()) for agent in agents]
        self.previous[0, on_map] = [self.cell(*agent.last_pos.tolist()) for agent in agents]
        if self._blocked[self.cells[0, on_map]].any():
            return "an agent is inside a wall or off the map"
        # PettingZoo moves positions in place, so agents that share one would move together.
        if len({agent.current_pos.ctypes.data for agent in agents}) < len(agents):
            return "agents share a position"
        if raw.agents and (game.frames >= game.max_cycles or game.evaders_gone.all()):
            return "its game will end in the middle of a step"
        self.draw_grid()
        self.frames[0], self.steps[0], self.is_over[0] = game.frames, raw.steps, not raw.agents
        self.rngs[0], self.last_paid[0] = game.np_random, game.latest_reward_state
        self.unclaimed[0] = [raw._cumulative_rewards.get(a, 0) for a in self.possible_agents]
        return None

    def _attributes(self, slot: int, raw: Any) -> list[tuple[Any, dict[str, Any]]]:
        """For each part of `raw`, the attributes that bear on the rest of the slot's game."""
        game, first = raw.env, self.possible_agents[0]
        model_state = np.zeros((4, *self._size), np.float32)
        model_state[:3] = self.state(np.array([slot]))[0].T
        model_state[0] = game.map_matrix
        pursuers = self._layer(slot, self.pursuers, game, model_state[1])
        evaders = self._layer(slot, self.evaders, game, model_state[2])
        of_game = {
            "pursuer_layer": pursuers,
            "pursuers": pursuers.allies,
            "evader_layer": evaders,
            "evaders": evaders.allies,
            "evaders_gone": self.cells[slot, self.evaders] == CAUGHT,
            "model_state": model_state,
            "frames": int(self.frames[slot]),
            "np_random": self.rngs[slot],
        }
        # PettingZoo steps every agent out of a finished game, and that empties its dicts.
        playing = [] if self.is_over[slot] else self.possible_agents[:]
        of_raw = {
            "agents": playing,
            "terminations": dict.fromkeys(playing, False),
            "truncations": dict.fromkeys(playing, False),
            "infos": {agent: {} for agent in playing},
            "steps": int(self.steps[slot]),
            "agent_selection": first,
        }
        of_selector = {
            "agent_order": playing,
            "_current_agent": 1 % len(self.possible_agents),
            "selected_agent": first,
        }
        return [(game, of_game), (raw, of_raw), (raw._agent_selector, of_selector)]

    def _layer(self, slot: int, who: slice, game: Any, counts: Any) -> Any:
        """PettingZoo's `AgentLayer` of the pursuers, or of the evaders that are still free."""
        cells = np.stack([self.cells[slot, who], self.previous[slot, who]], 1)
        agents = [
            _instance(
                self._agent_class,
                current_pos=now.copy(),
                last_pos=before.copy(),
                temp_pos=now.copy(),
                terminal=False,
                eactions=list(range(len(MOVES))),
                motion_range=MOVES.tolist(),
                random_state=self.rngs[slot],
                map_matrix=game.map_matrix,
                xs=game.x_size,
                ys=game.y_size,
                _obs_range=game.obs_range,
                _obs_shape=(game.obs_range, game.obs_range, 4),
            )
            for now, before in self.coordinates(cells[cells[:, 0] != CAUGHT])
        ]
        counts = counts.astype(np.int32)
        return _instance(self._layer_class, allies=agents, nagents=len(agents), global_state=counts)


class Pursuit(Family):
    """PettingZoo's pursuit."""

    classes = {  # noqa: RUF012
        f"{_PACKAGE}.pursuit.raw_env": (
            *(f"{_PACKAGE}.pursuit", f"{_PACKAGE}.pursuit_base", "pettingzoo.sisl._utils"),
            *(f"{_PACKAGE}.utils.{name}" for name in _UTILS),
        )
    }
    settings = frozenset({"render_mode"})

    def signature(self, raw: Any) -> Hashable:
        game = raw.env  # `obstacle` has found all of this in order
        numbers = tuple(getattr(game, name) for name in (*_SIZES, *_NUMBERS))
        walls = (game.map_matrix == -1).tobytes()
        return numbers, walls, bool(game.surround), class_name(game.evader_controller)

    def build(self, raw: Any, num_copies: int) -> Games | str:
        return PursuitGames(raw, num_copies)

    def obstacle(self, env: Any) -> str | None:
        route = find_route(env, force=False)  # which also looks for methods replaced on the game
        if isinstance(route, str):
            return route
        try:
            return _unusual_setting(route.raw) or _unusual_controller(route.raw)
        except _MALFORMED as error:
            return f"its settings cannot be read ({error!r})"

    def copy_settings(self, shared: Any, raw: Any) -> None:
        stand_ins = {id(shared.env.np_random): raw.env.np_random, id(shared.env.screen): None}
        vars(raw).update(deepcopy(vars(shared), stand_ins))


def _unusual_setting(raw: Any) -> str | None:
    """The reason, if `raw` has a setting that the batched rules do not cover."""
    game = raw.env
    if "human" in (raw.render_mode, game.render_mode):
        return 'render_mode is "human"'
    for name in _SIZES:
        if not isinstance(value := getattr(game, name), int | np.int64) or value < 1:
            return f"{name} is {value!r}, and not a positive int"
    for name in _NUMBERS:  # a float32 would narrow PettingZoo's arithmetic
        if not isinstance(value := getattr(game, name), int | float | np.int64) or value != value:
            return f"{name} is {value!r}, and not an int or a float"
    size, side = (game.x_size, game.y_size), game.obs_range
    if game.max_cycles <= 0:
        return "its games end in the middle of their first step"
    if not 1 / min(size) <= game.constraint_window <= 1:
        return "constraint_window is less than one cell, or more than the map"
    if game.map_matrix.shape != size or not np.isin(game.map_matrix, (0, -1)).all():
        return "map_matrix is not an x_size by y_size array of 0 and -1"

    agents = [f"pursuer_{index}" for index in range(game.n_pursuers)]
    seen = {(space.shape, space.dtype.name) for space in raw.observation_spaces.values()}
    as_built = {
        "possible_agents": raw.possible_agents == agents and game.num_agents == len(agents),
        "agent_name_mapping": raw.agent_name_mapping == {a: i for i, a in enumerate(agents)},
        "action_spaces": raw.action_spaces == dict.fromkeys(agents, Discrete(len(MOVES))),
        "observation_spaces": seen == {((side, side, 3), "float32")},
        "obs_offset": game.obs_offset == (side - 1) // 2,
        "evaders_gone": game.evaders_gone.shape == (game.n_evaders,),
        "model_state": (game.model_state.shape, game.model_state.dtype) == ((4, *size), np.float32),
        "surround_mask": np.array_equal(game.surround_mask, MOVES[:STAY]),
        "np_random": type(game.np_random) is np.random.Generator,
    }
    changed = next((name for name, holds in as_built.items() if not holds), None)
    return changed and f"`{changed}` is not what pursuit would build from its settings"


def _unusual_controller(raw: Any) -> str | None:
    """The reason, unless both controllers are as pursuit makes them: random, or frozen."""
    game, module = raw.env, f"{_PACKAGE}.utils.controllers"
    usual = {
        f"{module}.RandomPolicy": {"rng": game.np_random, "n_actions": len(MOVES)},
        f"{module}.SingleActionPolicy": {"action": STAY},
    }
    for name in ("evader_controller", "pursuer_controller"):
        # The caller may change one that it passed in, and other copies may share it.
        controller, was_given = getattr(game, name), raw._ezpickle_kwargs.get(name) is not None
        if was_given or usual.get(class_name(controller)) != vars(controller):
            return f"it has a custom {name}"
    return None


def _instance(kind: type, **attributes: Any) -> Any:
    """An object made without its constructor, which may have been patched since the game began."""
    made: Any = object.__new__(kind)
    vars(made).update(attributes)
    return made


def _same(ours: Any, theirs: Any) -> bool:
    """Whether two attributes are of one type and equal, through and through."""
    if ours is theirs or type(ours) is not type(theirs):
        return ours is theirs
    if isinstance(ours, np.ndarray):
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if isinstance(ours, dict):
        names = ours.keys() - _SCRATCH
        return ours.keys() == theirs.keys() and all(_same(ours[n], theirs[n]) for n in names)
    return _same(vars(ours), vars(theirs)) if hasattr(ours, "__dict__") else bool(ours == theirs)
