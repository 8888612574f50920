"""What all scenarios share: actions, resets, steps, and moving a game to and from an instance."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.random import default_rng
from numpy.typing import ArrayLike, NDArray

from supersuit_next._envs.batched import BatchedResult
from supersuit_next._fast.family import Games
from supersuit_next._fast.first_draws import first_draws
from supersuit_next._fast.mpe2.physics import ONE, ZERO, Physics, all_but, length
from supersuit_next._fast.mpe2.reading import (
    MALFORMED,
    Bools,
    Fact,
    Floats,
    Ints,
    UnsupportedError,
    number,
    numbers,
    require,
    require_role,
)
from supersuit_next._fast.mpe2.sight import Sight, lookup

Batch = NDArray[Any] | Mapping[Any, NDArray[Any]]  # as `BatchedEnv` lays them out
# For each run of agents that observe alike, the parts `(agents, ..., copies)` of what they see.
Views = list[list[Floats]]

GREY = (0.25, 0.25, 0.25)
BLUE = (0.35, 0.35, 0.85)
RED = (0.85, 0.35, 0.35)
DARK_RED = (0.75, 0.25, 0.25)

_MOVES = np.array([[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, -1.0], [0.0, 1.0]])
_DEFAULT_ACCEL = 5.0
_FEWEST_SEEDS = 8  # for which `first_draws` is quicker than real generators


class Score(NamedTuple):
    """A step's rewards `(agents, copies)`, the part for `local_ratio` to blend in, and wins."""

    own: Floats
    shared: Floats | float = 0.0
    won: Bools | None = None


class Mpe2Games(Games):
    """Copies of one mpe2 game, with the constants that `raw` has now. `catalog.build` makes one.

    A copy must be reset or loaded before anything else is done with it. Entities are numbered as
    in `world.entities`: agents, then landmarks.
    """

    COPY_AXIS = -1
    PER_COPY: ClassVar[tuple[str, ...]] = (
        *("pos", "vel", "comm", "goals", "steps", "is_over", "rngs", "max_cycles", "blend"),
        *("actions", "thrust", "rewards", "camera"),  # These matter only to `store`.
    )
    # Attributes of the scenario, the agents and the landmarks that a subclass takes as constant.
    SETTINGS: ClassVar[tuple[str, ...]] = ()
    AGENT_TRAITS: ClassVar[tuple[str, ...]] = ()
    LANDMARK_TRAITS: ClassVar[tuple[str, ...]] = ()

    MOVERS: ClassVar[slice] = slice(None)
    SPEAKERS: ClassVar[slice] = slice(0)
    # The numbers of agents and of landmarks, where the rules work for no others.
    REQUIRED_COUNTS: ClassVar[tuple[int | None, int | None]] = (None, None)
    # How many landmarks a reset picks, and how far from the origin it puts landmarks.
    NUM_GOALS: ClassVar[int] = 0
    LANDMARK_RANGE: ClassVar[float] = 1.0
    # Whether a game's only use of its generator is one call of `draw`, as it begins.
    DRAWS_ONCE: ClassVar[bool] = True

    def __init__(self, raw: Any, num_copies: int) -> None:
        world = raw.world
        agents = self.num_agents = len(world.agents)
        landmarks = self.num_landmarks = len(world.landmarks)
        need_agents, need_landmarks = self.REQUIRED_COUNTS
        require(
            agents and need_agents in (None, agents) and need_landmarks in (None, landmarks),
            "entities were added or removed",
        )
        require_role(world.agents, "movable", self.MOVERS)
        require(not any(each.movable for each in world.landmarks), "a landmark is movable")
        speakers = [agent for agent in world.agents if not agent.silent]
        require(speakers == world.agents[self.SPEAKERS], "an agent's `silent` flag was changed")

        self.num_copies = num_copies
        self.possible_agents = list(raw.possible_agents)
        self._observation_spaces = {a: raw.observation_spaces[a] for a in self.possible_agents}
        self._action_spaces = {a: raw.action_spaces[a] for a in self.possible_agents}
        first, *rest = self._observation_spaces.values()
        self._observe_alike = all(space == first for space in rest)
        self._is_continuous = bool(raw.continuous_actions)
        self._widths = [self._action_width(agent, world.dim_c) for agent in world.agents]
        self._has_speakers = bool(speakers)
        self._speakers_move = any(agent.movable for agent in speakers)
        self._words = np.eye(world.dim_c)
        self._accel = numbers(world.agents[self.MOVERS], "accel", _DEFAULT_ACCEL)[:, None]
        self.blends_rewards = raw.local_ratio is not None
        self.physics = Physics(world, self.MOVERS)
        self.ranges = np.repeat([1.0, self.LANDMARK_RANGE], [agents, landmarks])[:, None, None]

        # For each agent, the other agents and the landmarks, and what it can see of them.
        self.others = all_but(np.arange(agents), np.arange(agents))
        self.landmarks = np.tile(np.arange(agents, agents + landmarks), (agents, 1))
        scenario = raw.scenario if "radius" in self.SETTINGS else None
        self.agent_sight = Sight(scenario, "num_agent_neighbors", self.others)
        self.landmark_sight = Sight(scenario, "num_landmark_neighbors", self.landmarks)

        self.pos = np.zeros((agents + landmarks, 2, num_copies))
        self.vel = np.zeros_like(self.pos)
        self.comm = np.zeros((agents, world.dim_c, num_copies))
        self.goals = np.zeros((self.NUM_GOALS, num_copies), np.intp)
        self.steps = np.zeros(num_copies)  # floats, as `max_cycles` may be, so neither is cast
        self.is_over = np.zeros(num_copies, bool)
        # Each copy's generator, or just its seed until `_generator` is asked for it.
        self.rngs = np.full(num_copies, None)
        self.actions = np.zeros((agents, max(self._widths), num_copies))
        self.thrust = np.zeros_like(self.pos[:agents])
        self.rewards = np.zeros((agents, num_copies))
        self.camera = np.zeros(num_copies)
        self.max_cycles = np.zeros(num_copies)
        self.blend = np.zeros((2, num_copies))  # the weights of the shared and of the own reward
        self._configure(raw)
        self._read_settings(slice(None), raw)

    # What a scenario defines. Each method works on all the copies in `self`.

    @classmethod
    def other_constants(cls, raw: Any) -> Hashable:
        """Return whatever `_configure` relies on that the lists of attributes do not name."""
        return None

    def _configure(self, raw: Any) -> None:
        """Read the scenario's own constants, and make its own arrays."""

    def _scatter(self) -> None:
        """Draw the goals and positions of new games from `rngs`."""
        self.pos[:] = spread(self.draw(2 * len(self.pos)).reshape(self.pos.shape), self.ranges)

    @abstractmethod
    def _score(self) -> Score:
        """Apply the rules to games that have just moved."""

    @abstractmethod
    def _views(self) -> Views:
        """Return what the agents see."""

    @abstractmethod
    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        """Return each entity's colour, where `self` has one copy."""

    def _facts(self, raw: Any) -> Iterator[Fact]:
        """Yield the scenario's own part of the game, where `self` has one copy."""
        yield from ()

    def _read(self, raw: Any) -> None:
        """Take the scenario's own part of the game from `raw`, where `self` has one copy."""

    # What a scenario may use.

    def draw(self, count: int) -> Floats:
        """Pick each copy's goals, then return `(count, copies)` draws from [0, 1)."""
        if isinstance(self.rngs[0], int):
            seeds = self.rngs.tolist()
            if drawn := first_draws(seeds, self.num_landmarks, self.NUM_GOALS, count):
                self.goals[:] = drawn[0]
                return drawn[1]
            self.rngs[:] = [default_rng(seed) for seed in seeds]
        draws = np.empty((self.num_copies, count))
        goals = range(self.NUM_GOALS)
        for copy, (rng, row) in enumerate(zip(self.rngs, draws, strict=True)):
            for goal in goals:
                self.goals[goal, copy] = rng.integers(self.num_landmarks)
            rng.random(out=row)
        return draws.T

    def distances(self) -> Floats:
        """Return the distance `(agents, entities, copies)` from each agent to each entity."""
        return length(self.pos - self.pos[: self.num_agents, None])

    def goal_positions(self) -> Floats:
        """Return `(goals, 2, copies)`."""
        return lookup(self.pos[self.num_agents :], self.goals)

    def own_motion(self) -> list[Floats]:
        """Return the agents' velocities and positions, with which most observations begin."""
        return [self.vel[: self.num_agents], self.pos[: self.num_agents]]

    def landmark_offsets(self) -> Floats:
        """Return where the landmarks that each agent sees lie, relative to it."""
        return self.landmark_sight.look(self.pos).offsets(self.pos)

    # What a `BatchedEnv` does.

    def observation_space(self, agent: Any) -> Space[Any]:
        """Return the instance's own space."""
        space: Space[Any] = self._observation_spaces[agent]
        return space

    def action_space(self, agent: Any) -> Space[Any]:
        """Return the instance's own space."""
        space: Space[Any] = self._action_spaces[agent]
        return space

    def reset(
        self, copies: Ints, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]
    ) -> BatchedResult:
        """Start a game in each of `copies`. Options are ignored, as they are by mpe2."""
        games = self._select(copies)
        if self.DRAWS_ONCE and len(seeds) >= _FEWEST_SEEDS and None not in seeds:
            games.rngs[:] = seeds
        else:
            for copy, seed in enumerate(seeds):
                continues = seed is None and games.rngs[copy] is not None
                games.rngs[copy] = games._generator(copy) if continues else default_rng(seed)
        for array in (games.vel, games.comm, games.steps, games.is_over, games.rewards):
            array.fill(0)
        games._scatter()
        np.abs(games.pos).max((0, 1), out=games.camera)
        self.commit(copies, games)
        return BatchedResult(games._observations())

    def step(self, copies: Ints, actions: Batch) -> BatchedResult:
        """Advance `copies`, whose games must be under way. Box actions share one float dtype."""
        games = self._select(copies)
        games._act(actions)
        games.physics.advance(games.pos, games.vel, games.thrust[self.MOVERS])
        rewards, shared, won = games._score()
        if self.blends_rewards:
            rewards = shared * games.blend[0] + rewards * games.blend[1]
        # PettingZoo adds each reward to zero, which clears the sign of a negative zero.
        np.add(rewards, ZERO, games.rewards)
        games.steps += ONE
        timed_out = games.steps >= games.max_cycles
        games.is_over[:] = timed_out if won is None else timed_out | won
        self.commit(copies, games)
        truncated = timed_out if won is None else timed_out & ~won
        return BatchedResult(games._observations(), games.rewards.T, won, truncated)

    def state(self, copies: Ints) -> NDArray[np.float32]:
        """Return all the agents' observations, end to end, for each of `copies`."""
        groups = self._select(copies)._observe()
        return np.concatenate([group.reshape(-1, len(copies)) for group in groups]).T

    # Moving a game to or from an instance, whose signature is the one that this was built from.

    def store(self, slot: int, raw: Any) -> None:
        self._generator(slot)
        game = self._select(np.array([slot]))
        for fact in (*game._all_facts(raw), *game._records(raw)):
            setattr(*fact)

    def load(self, slot: int, raw: Any) -> str | None:
        """Read the game, and check that storing it would give `raw` as it is.

        That catches edits which the arrays cannot hold, such as a recoloured entity.
        """
        copies = np.array([slot])
        game = self.extract(copies)
        try:
            game._read_all(raw)
            for fact in game._all_facts(raw):
                require(fact.holds(), f"`{fact.name.lstrip('_')}` was changed during the game")
        except UnsupportedError as error:
            return str(error)
        except (AssertionError, *MALFORMED) as error:
            return f"its game cannot be read ({error!r})"
        self.commit(copies, game)
        return None

    def load_generator(self, slot: int, raw: Any) -> None:
        self.rngs[slot] = raw.np_random

    def load_settings(self, slot: int, raw: Any) -> str | None:
        try:
            self._read_settings(slot, raw)
        except UnsupportedError as error:
            return str(error)
        return None

    def attribute(self, name: str) -> Sequence[Any] | None:
        return self.steps.astype(int).tolist() if name == "steps" else None

    def _read_settings(self, slots: int | slice, raw: Any) -> None:
        self.max_cycles[slots] = number(raw, "max_cycles")
        if self.blends_rewards:
            ratio = number(raw, "local_ratio")
            self.blend[0, slots], self.blend[1, slots] = 1 - ratio, ratio

    def _generator(self, copy: int) -> Any:
        """Return the copy's generator. If it has only a seed, make one and draw its game again."""
        if isinstance(seed := self.rngs[copy], int):
            game = self.extract(np.array([copy]))
            self.rngs[copy] = game.rngs[0] = default_rng(seed)
            game._scatter()
        return self.rngs[copy]

    def _action_width(self, agent: Any, dim_c: int) -> int:
        """Return how many numbers make up `agent`'s action, once its space is seen to fit."""
        sizes = [len(_MOVES)] * bool(agent.movable) + [dim_c] * (not agent.silent)
        space = Box(0, 1, (sum(sizes),)) if self._is_continuous else Discrete(int(np.prod(sizes)))
        require(
            describe_space(self._action_spaces[agent.name]) == describe_space(space),
            f"the action space of {agent.name} is not {space}",
        )
        return sum(sizes) if self._is_continuous else 1

    def _act(self, batch: Batch) -> None:
        """Turn actions into thrust and speech."""
        shape = (self.num_agents, -1, self.num_copies)
        if not isinstance(batch, np.ndarray):
            actions = np.zeros(self.actions.shape, np.result_type(*batch.values()))
            for rows, agent, width in zip(actions, self.possible_agents, self._widths, strict=True):
                rows[:width] = batch[agent].T
        else:
            actions = batch.reshape(self.num_copies, -1).T.copy().reshape(shape)

        self.comm.fill(0)
        if self._is_continuous:
            actions.clip(0, 1, out=actions)
            moves = actions[self.MOVERS]
            if len(moves):
                # Opposite pushes cancel in the actions' own precision, before they are widened.
                self.thrust[self.MOVERS] = (moves[:, 2:5:2] - moves[:, 1:5:2]) * self._accel
            if self._has_speakers:
                start = len(_MOVES) * self._speakers_move
                speech = actions[self.SPEAKERS, start : start + len(self._words)]
                self.comm[self.SPEAKERS] = speech + 0.0
        else:
            moves = words = actions[:, 0]
            if self._speakers_move:
                words, moves = np.divmod(moves, len(_MOVES))
            np.multiply(lookup(_MOVES, moves[self.MOVERS]), self._accel, self.thrust[self.MOVERS])
            if self._has_speakers:
                self.comm[self.SPEAKERS] = lookup(self._words, words[self.SPEAKERS])
        self.actions[:] = actions

    def _observe(self) -> list[NDArray[np.float32]]:
        """Return an array `(agents, width, copies)` for each run of agents that observe alike."""
        return [
            np.concatenate(
                [part.reshape(len(part), -1, self.num_copies) for part in parts], 1, dtype="float32"
            )
            for parts in self._views()
            if len(parts[0])
        ]

    def _observations(self) -> Batch:
        groups = self._observe()
        if self._observe_alike:
            return (groups[0] if len(groups) == 1 else np.concatenate(groups)).transpose(2, 0, 1)
        each = [seen for group in groups for seen in group.swapaxes(1, 2)]
        return dict(zip(self.possible_agents, each, strict=True))

    def check_observations(self) -> None:
        """Require that the observations fit the spaces, which an edit to the world can undo."""
        widths = [len(seen) for group in self._observe() for seen in group]
        for (agent, space), width in zip(self._observation_spaces.items(), widths, strict=True):
            fits = type(space) is Box and space.shape == (width,) and space.dtype == np.float32
            require(fits, f"the observations of {agent} no longer fit its space")

    def _all_facts(self, raw: Any) -> Iterator[Fact]:
        """Yield all that bears on the rest of the one copy's game, or on how it looks."""
        world = raw.world
        for index, (entity, color) in enumerate(
            zip(world.entities, self._paint(world), strict=True)
        ):
            yield Fact(entity.state, "_p_pos", self.pos[index, :, 0].copy())
            yield Fact(entity.state, "_p_vel", self.vel[index, :, 0].copy())
            yield Fact(entity, "_color", np.array(color))
        for agent, speech in zip(world.agents, self.comm[..., 0], strict=True):
            yield Fact(agent.state, "_c", self._as_spoken(agent, speech))

        # PettingZoo steps every agent out of a finished game, and that empties its dicts.
        playing = [] if self.is_over[0] else self.possible_agents[:]
        yield Fact(raw, "agents", playing)
        yield Fact(raw, "terminations", dict.fromkeys(playing, False))
        yield Fact(raw, "truncations", dict.fromkeys(playing, False))
        yield Fact(raw, "infos", {agent: {} for agent in playing})
        yield Fact(raw, "steps", int(self.steps[0]))
        yield Fact(raw, "original_cam_range", self.camera[0])
        yield Fact(raw, "np_random", self.rngs[0])
        yield Fact(raw, "agent_selection", self.possible_agents[0])
        yield from self._facts(raw)

    def _records(self, raw: Any) -> Iterator[Fact]:
        """Yield what the last step left behind, and the next will replace without reading."""
        rewards = dict(zip(self.possible_agents, self.rewards[:, 0].tolist(), strict=True))
        for name in ("rewards", "_cumulative_rewards"):
            yield Fact(raw, name, {} if self.is_over[0] else dict(rewards))
        yield Fact(raw._agent_selector, "_current_agent", 1 % self.num_agents)
        yield Fact(raw._agent_selector, "selected_agent", self.possible_agents[0])
        actions: list[Any] = [None] * self.num_agents
        for index, agent in enumerate(raw.world.agents if self.steps[0] else ()):
            action = self.actions[index, : self._widths[index], 0]
            actions[index] = _narrow(action) if self._is_continuous else np.int64(action[0])
            yield Fact(agent.action, "_u", self.thrust[index, :, 0].copy())
            yield Fact(agent.action, "_c", self._as_spoken(agent, self.comm[index, :, 0]))
        yield Fact(raw, "current_actions", actions)

    def _as_spoken(self, agent: Any, speech: Floats) -> NDArray[Any]:
        is_from_box = self._is_continuous and not agent.silent and self.steps[0]
        return _narrow(speech) if is_from_box else speech.copy()

    def _read_all(self, raw: Any) -> None:
        world = raw.world
        pos = [entity.state.p_pos for entity in world.entities]
        vel = [entity.state.p_vel for entity in world.entities]
        require(
            all(type(each) is np.ndarray and each.dtype == np.float64 for each in pos + vel),
            "a position or velocity is not a float64 array",
        )
        # mpe2 moves positions in place, so entities that share one would move together.
        require(len({each.ctypes.data for each in pos}) == len(pos), "entities share a position")
        require(type(raw.np_random) is np.random.Generator, "np_random is not a NumPy Generator")
        self.pos[..., 0], self.vel[..., 0] = pos, vel
        require(np.isfinite([pos, vel]).all(), "a position or velocity is not finite")
        require(not self.physics.is_singular(self.pos), "two solid entities have the same centre")

        self.comm[..., 0] = [agent.state.c for agent in world.agents]
        self.steps[0], self.is_over[0] = raw.steps, not raw.agents
        self.camera[0], self.rngs[0] = raw.original_cam_range, raw.np_random
        rewards = getattr(raw, "rewards", {})
        self.rewards[:, 0] = [rewards.get(agent, 0.0) for agent in self.possible_agents]
        for index, (agent, action) in enumerate(
            zip(world.agents, raw.current_actions, strict=True)
        ):
            self.actions[index, : self._widths[index], 0] = 0 if action is None else action
            self.thrust[index, :, 0] = 0 if agent.action._u is None else agent.action.u
        self._read(raw)


def spread(draws: Floats, extent: Floats | float) -> Floats:
    """Turn draws from [0, 1) into what `Generator.uniform(-extent, extent)` would have given."""
    return 2 * extent * draws - extent


def describe_space(space: Any) -> Hashable:
    """Return a value that is equal for equal spaces, much quicker than comparing them."""
    if type(space) is Box:
        return space.shape, space.dtype, space.low.tobytes(), space.high.tobytes()
    return (space.n, space.start, space.dtype) if type(space) is Discrete else id(type(space))


def _narrow(values: Floats) -> NDArray[Any]:
    """Return a copy in float32, as a Box action came, unless that would lose something."""
    narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values.copy()
