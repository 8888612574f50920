"""The `collect_treasure` scenario."""

from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import Mpe2Games, Score, Views, spread
from supersuit_next._fast.mpe2.physics import length, norm, total
from supersuit_next._fast.mpe2.reading import (
    Bools,
    Fact,
    count_leading,
    numbers,
    require,
)
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS, Sight

_NOTHING = -1
_PRIZE = 5.0
_TREASURE_RANGE = 0.95
_OFF_STAGE = -999.0
_PRIZE_NAMES = ("_cached_global_collecting", "_cached_global_deposit")


class Treasure(Mpe2Games):
    """Collectors, which come first, carry treasures to the deposit agent of the same kind."""

    PER_COPY = (*Mpe2Games.PER_COPY, "holding", "kinds", "alive", "prizes", "respawn_rngs")
    DRAWS_ONCE = False
    SETTINGS = SIGHT_SETTINGS
    AGENT_TRAITS = ("collector", "d_i")
    LANDMARK_TRAITS = ("respawn_prob",)
    LANDMARK_RANGE = _TREASURE_RANGE

    @classmethod
    def other_constants(cls, raw: Any) -> Hashable:
        """Return how many kinds of treasure there are, and colours for them."""
        return len(raw.world.treasure_types), len(raw.world.treasure_colors)

    def _configure(self, raw: Any) -> None:
        world, scenario, copies = raw.world, raw.scenario, self.num_copies
        collectors = count_leading(world.agents, "collector")
        kinds = self._num_kinds = len(world.treasure_types)
        require(collectors and kinds and self.num_landmarks, "entities were removed")
        require(
            [agent.d_i for agent in world.agents[collectors:]] == list(range(kinds))
            and len(world.treasure_colors) >= kinds,
            "it does not have one deposit for each kind of treasure",
        )
        self.blends_rewards = False  # This env's step ignores its local_ratio.
        self._collectors, self._deposits = slice(collectors), slice(collectors, self.num_agents)
        self._treasures = slice(self.num_agents, None)
        self._respawn_prob = numbers(world.landmarks, "respawn_prob")[:, 0]
        self._kind_column = np.arange(kinds)[:, None]
        self._not_self = ~np.eye(collectors, dtype=bool)[..., None]
        self.agent_sight = Sight(scenario, "num_agent_neighbors", self.others, always_sorted=True)
        self.landmark_sight = Sight(
            scenario, "num_landmark_neighbors", self.landmarks, always_sorted=True
        )

        self.holding = np.full((collectors, copies), _NOTHING)
        self.kinds = np.zeros((self.num_landmarks, copies), np.intp)
        self.alive = np.ones((self.num_landmarks, copies), bool)
        # What the last step paid everyone for pickups and deliveries. It is NaN after a reset.
        self.prizes = np.zeros((2, copies))
        self.respawn_rngs = np.full(copies, None)

    def _scatter(self) -> None:
        draws = np.empty((self.num_copies, len(self.pos), 2))
        for copy, (rng, places) in enumerate(zip(self.rngs, draws, strict=True)):
            self.respawn_rngs[copy] = _fork(rng, self.respawn_rngs[copy])
            rng.random(out=places[: self.num_agents])
            for treasure, place in enumerate(places[self._treasures]):
                self.kinds[treasure, copy] = rng.integers(self._num_kinds)
                rng.random(out=place)
        self.pos[:] = spread(draws.transpose(1, 2, 0), self.ranges)
        self.holding.fill(_NOTHING)
        self.alive.fill(True)
        self.prizes.fill(np.nan)

    def _score(self) -> Score:
        was_alive = self.alive.copy()  # A treasure cannot be taken on the step that it returns.
        self._respawn()
        collectors = self.pos[self._collectors]
        distance = length(self.pos - collectors[:, None])
        touching = distance < self.physics.reach[self._collectors]
        self._pick_up(touching[:, self._treasures] & was_alive)
        delivered = (self._carried() & touching[:, self._deposits]).any(1)
        self.holding[delivered] = _NOTHING
        self.prizes[1] = _PRIZE * delivered.sum(0)

        # A collector is drawn to its load's deposit, or else to the nearest treasure, if any.
        to_deposit = np.where(self._carried(), distance[:, self._deposits], np.inf)
        to_treasure = np.where(self.alive, distance[:, self._treasures], np.inf).min(1)
        to_target = np.where(self.holding == _NOTHING, to_treasure, to_deposit.min(1))
        to_target[to_target == np.inf] = 0
        bumps = (touching[:, self._collectors] & self._not_self).sum(1)
        # A deposit is drawn to the nearest load of its kind, or else to the collectors' centre.
        to_load = to_deposit.min(0)
        to_centre = norm(total(collectors) / len(collectors) - self.pos[self._deposits]).T
        to_load = np.where(to_load < np.inf, to_load, to_centre)
        shaping = np.concatenate([-5.0 * bumps - 0.1 * to_target, -0.1 * to_load])
        return Score(shaping + total(self.prizes))

    def _carried(self) -> Bools:
        """Tell, for `(collectors, kinds, copies)`, whether the collector holds that kind."""
        carried: Bools = self.holding[:, None] == self._kind_column
        return carried

    def _respawn(self) -> None:
        for treasure, copy in zip(*(~self.alive).nonzero(), strict=True):
            rng = self.respawn_rngs[copy]
            if rng.random() <= self._respawn_prob[treasure]:
                place = spread(rng.random(2), _TREASURE_RANGE)
                self.pos[self.num_agents + treasure, :, copy] = place
                self.kinds[treasure, copy] = rng.integers(self._num_kinds)
                self.alive[treasure, copy] = True

    def _pick_up(self, within_reach: Bools) -> None:
        self.prizes[0] = 0
        # Touches are rare, and one can rule out the next, so they are settled one at a time.
        for treasure, collector, copy in zip(*within_reach.swapaxes(0, 1).nonzero(), strict=True):
            if self.alive[treasure, copy] and self.holding[collector, copy] == _NOTHING:
                self.holding[collector, copy] = self.kinds[treasure, copy]
                self.alive[treasure, copy] = False
                self.pos[self.num_agents + treasure, :, copy] = _OFF_STAGE
                self.prizes[0, copy] += _PRIZE

    def _views(self) -> Views:
        kinds, agents = self._num_kinds, self.num_agents
        # What is seen of an agent: position, velocity, the kind it accepts and the kind it holds.
        shown = np.zeros((agents, 4 + 2 * kinds, self.num_copies))
        shown[:, :2], shown[:, 2:4] = own = self.pos[:agents], self.vel[:agents]
        shown[self._deposits, 4:-kinds] = self._kind_column[:, None] == self._kind_column
        shown[self._collectors, -kinds:] = held = self._carried().astype(np.float64)
        # And of a treasure: position and kind.
        labelled = np.zeros((len(self.pos), 2 + kinds, self.num_copies))
        labelled[:, :2] = self.pos
        labelled[self._treasures, 2:] = self.kinds[:, None] == self._kind_column
        around = [
            self.agent_sight.look(self.pos).offsets(shown),
            self.landmark_sight.look(self.pos, self.alive[None]).offsets(labelled),
        ]
        return [
            [part[self._collectors] for part in (*own, held, *around)],
            [part[self._deposits] for part in (*own, *around)],
        ]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        palette = world.treasure_colors
        return [
            *((0.85,) * 3 if k == _NOTHING else 0.85 * palette[k] for k in self.holding[:, 0]),
            *(agent.color for agent in world.agents[self._deposits]),  # No game changes these.
            *(palette[kind] for kind in self.kinds[:, 0]),
        ]

    def _facts(self, raw: Any) -> Iterator[Fact]:
        world = raw.world
        for agent, kind in zip_longest(world.agents, self.holding[:, 0].tolist()):
            yield Fact(agent, "holding", None if kind == _NOTHING else kind)
        for index, treasure in enumerate(world.landmarks):
            yield Fact(treasure, "type", int(self.kinds[index, 0]))
            yield Fact(treasure, "alive", bool(self.alive[index, 0]))
        for name, prize in zip(_PRIZE_NAMES, self.prizes[:, 0].tolist(), strict=True):
            yield Fact(raw.scenario, name, None if np.isnan(prize) else prize)
        yield Fact(world, "_np_random", self.respawn_rngs[0])

    def _read(self, raw: Any) -> None:
        world = raw.world
        held = [agent.holding for agent in world.agents[self._collectors]]
        kinds = [treasure.type for treasure in world.landmarks]
        known = range(self._num_kinds)
        require(
            {*held} <= {None, *known} and {*kinds} <= {*known}, "a treasure is of no known kind"
        )
        require(type(world.np_random) is np.random.Generator, "np_random is not a NumPy Generator")
        self.holding[:, 0] = [_NOTHING if kind is None else kind for kind in held]
        self.kinds[:, 0] = kinds
        self.alive[:, 0] = [treasure.alive for treasure in world.landmarks]
        self.prizes[:, 0] = np.array([getattr(raw.scenario, name) for name in _PRIZE_NAMES], float)
        self.respawn_rngs[0] = world.np_random


def _fork(rng: np.random.Generator, old: np.random.Generator | None) -> np.random.Generator:
    """Return a generator in the state of `rng`. Reusing `old` is far quicker than a copy."""
    if old is None or old is rng or type(old.bit_generator) is not type(rng.bit_generator):
        return deepcopy(rng)
    old.bit_generator.state = rng.bit_generator.state
    return old
