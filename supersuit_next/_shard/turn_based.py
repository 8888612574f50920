"""The simulator for turn-based games: one move in each `AECEnv`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Agent, Layout
from supersuit_next._data.spaces import observed_mask
from supersuit_next._envs.building import Built
from supersuit_next._envs.direct.turns import path_of_turns
from supersuit_next._shard.commands import Path, Reply, ResetArgs
from supersuit_next._shard.endings import Endings
from supersuit_next._shard.masks import MaskFinder, declared_masks
from supersuit_next._shard.results import check_known, stepping_error
from supersuit_next._shard.rows import StateRow, TeamRows
from supersuit_next._util.copying import snapshot
from supersuit_next._util.errors import VecEnvValueError

_NO_STEP: Any = object()  # in place of an action: only see whose turn it is
_CLOSE_ENOUGH = 1e-4  # an env may add its rewards up in float32


class _Exit(NamedTuple):
    """How a player left the game."""

    terminated: bool
    truncated: bool
    observed: bool  # it had a last observation
    info: Any


class _Game:
    """One env, a row for each player, and whose turn it is."""

    def __init__(self, copy: int, built: Built, seats: dict[Agent, TeamRows], masks: MaskFinder):
        self.copy, self.seats, self.masks = copy, seats, masks
        self.env, self.direct = built.env, built.direct
        self.driver: Any = built.driver
        self.state: StateRow | None = None
        self.mover: TeamRows | None = None
        self.listed: list[Agent] = []  # env.agents
        self.paid: dict[Agent, float] = {}  # and not yet written, which a reset may not do
        self.owed: dict[Agent, float] = {}  # since the player's last turn, as `last()` should say
        self.moved = False  # in this game
        self.touched = False  # by a call, since the last move


class TurnBasedSimulator:
    """The only code that calls an AEC env's `step`. See `Simulator` for what it promises.

    It makes the calls of an `agent_iter` loop. A row changes only on its player's turns, so the row
    of one who waits holds what it saw last, and only the mover and those who leave give infos.
    """

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        (self._team,), (self._arrays,) = layout.teams, buffers.teams
        self._alone = [replace(self._team, agents=(agent,)) for agent in layout.agents]
        self._known = frozenset(layout.agents)
        self._mask_paths = declared_masks(layout)
        self._mask_is_in_row = observed_mask(self._team.observation) is not None
        self._endings = Endings(layout, buffers)
        self._games: dict[int, _Game] = {}

    def add(self, copy: int, built: Built) -> None:
        seats = {
            team.agents[0]: TeamRows(copy, 0, team, self._arrays, self._known, row)
            for row, team in enumerate(self._alone, start=copy * len(self._alone))
        }
        for seat in seats.values():
            seat.set_listed(seat.team.agents, seat.team.agents)
        self._games[copy] = _Game(copy, built, seats, MaskFinder(copy, built, self._mask_paths))
        if self._layout.state:
            self._games[copy].state = StateRow(copy, built.env, self._layout.state, self._buffers)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        return zip(copies)  # one by one, so that a hang or an error is pinned on its own copy

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        for copy, (seed, options) in zip(copies, args, strict=True):
            game = self._games[copy]
            try:
                game.driver.reset(seed=seed, options=snapshot(options))
            except Exception as error:
                raise stepping_error(copy, "reset()", error) from error
            self._endings.pad((copy,))
            game.listed, game.paid, game.owed = [], {}, {}
            game.moved = game.touched = False
            self._play(game, _NO_STEP, reply)
            if game.mover is None:
                raise VecEnvValueError(
                    f"Copy {copy}: expected a player to move after reset(), but the game is "
                    "already over. Make reset() begin a game that has a move."
                )
            if game.state:
                game.state.write(reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        ended: list[int] | None = None
        for copy in copies:
            game = self._games[copy]
            mover: Any = game.mover
            actions: dict[Agent, Any] = {}
            mover.read_actions(actions)
            self._arrays.acts_next[mover.everyone.rows[0]] = False
            ((agent, action),) = actions.items()
            if game.touched and self._was_ended(game, agent):
                action = _NO_STEP
            game.moved = True
            exits = self._play(game, action, reply)
            if game.paid:
                for seat in map(game.seats.__getitem__, game.paid):
                    seat.write_rewards(seat.everyone, game.paid)
                game.paid = {}
            if exits:
                self._write_exits(game, exits, reply)
                ended = (ended or []) + ([] if game.mover else [copy])
            if game.state:
                over = not game.mover and any(each.terminated for each in exits.values())
                game.state.write(reply, terminated=over)
        return ended

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        masks = []
        for game in map(self._games.__getitem__, copies):
            acting = game.mover.acting() if game.mover else []
            if game.mover and acting and self._mask_is_in_row:
                row = game.mover.everyone.rows[0]
                seen = self._team.observation.row(self._arrays.observations, row)
                game.masks.keep({acting[0]: seen}, {})
            masks.append(game.masks.legal(self._team, acting))
        return np.concatenate(masks)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        self._games[copy].touched |= not only_looks
        yield self._games[copy].env

    def path(self, copy: int) -> Path:
        return Path(*path_of_turns(self._games[copy].driver, self._games[copy].direct))

    def get_state(self, copy: int) -> None:
        return None

    def set_state(self, copy: int, state: Any) -> None:
        raise NotImplementedError

    def _play(self, game: _Game, action: Any, reply: Reply) -> dict[Agent, _Exit]:
        """Make a move, and step out the players who have finished, until one has a move."""
        env, seats = game.driver, game.seats
        exits: dict[Agent, _Exit] = {}
        for_the_move: dict[Agent, Any] = {}
        while True:
            rewards = None
            try:
                if action is not _NO_STEP:
                    env.step(action)
                if action is not _NO_STEP or not game.moved:
                    rewards = {a: each for a, each in env.rewards.items() if _is_paid(each)}
                if listed := [*env.agents]:
                    agent = env.agent_selection
                    observation, due, terminated, truncated, info = env.last()
            except Exception as error:
                doing = "step()" if game.moved else "last(), after reset()"
                raise stepping_error(game.copy, doing, error) from error
            if rewards:
                rewards = self._pay(game, rewards, listed)
                if action is not None:
                    for_the_move = rewards
                elif rewards and rewards.items() <= for_the_move.items():
                    reply.warnings.append(
                        "The env pays its last rewards again when a finished player is stepped "
                        "out, so some players get them twice, as they do in an agent_iter loop. "
                        "Unless that is meant, make step(None) clear env.rewards."
                    )
            if listed != game.listed:
                self._follow_agents(game, listed, exits)
            game.mover = None
            if not listed:
                return exits
            if agent not in seats:
                check_known(game.copy, self._known, "env.agent_selection", [agent])
            if (terminated or truncated) and agent in exits:
                raise VecEnvValueError(
                    f"Copy {game.copy}, agent {agent!r}: expected step(None) to take it out of "
                    "env.agents, since it has finished, but it is selected again. Make step() call "
                    "self._was_dead_step(action) for such an agent."
                )
            if game.owed or _is_paid(due):
                self._settle(game, agent, due, reply)
            seat = seats[agent]
            observed = observation is not None or not terminated
            if observed:
                seat.write_observations(seat.everyone, {agent: observation})
            if not (terminated or truncated):
                break
            exits[agent] = _Exit(bool(terminated), bool(truncated), observed, snapshot(info))
            action = None
        game.mover = seat
        self._arrays.acts_next[seat.everyone.rows[0]] = True
        if exits:
            exits.pop(agent, None)  # it has come straight back, so it plays on
        if info or type(info) is not dict:
            seat.write_infos(seat.everyone, {agent: info}, reply.infos)
        if not self._mask_is_in_row:
            game.masks.keep({agent: observation}, {agent: info})
        return exits

    def _pay(
        self, game: _Game, rewards: dict[Agent, Any], listed: list[Agent]
    ) -> dict[Agent, float]:
        """Add up the rewards of those in the game, and return them as numbers."""
        check_known(game.copy, self._known, "the rewards", rewards)
        numbers = {}
        for agent, value in rewards.items():
            if agent in game.listed or agent in listed:
                reward = numbers[agent] = _number(game.seats[agent], value)
                game.paid[agent] = game.paid.get(agent, 0.0) + reward
                game.owed[agent] = game.owed.get(agent, 0.0) + reward
        return numbers

    def _settle(self, game: _Game, agent: Agent, due: Any, reply: Reply) -> None:
        """Make what the player has been paid agree with `last()`, which a plain loop goes by."""
        due, owed = _number(game.seats[agent], due), game.owed.pop(agent, 0.0)
        if not math.isclose(due, owed, rel_tol=_CLOSE_ENOUGH, abs_tol=_CLOSE_ENOUGH):
            game.paid[agent] = game.paid.get(agent, 0.0) + due - owed
            reply.warnings.append(
                "The reward that last() gives a player is not the sum of env.rewards since its "
                "last turn. last() counts, so the difference is paid when the player's turn comes. "
                "Check that step() zeroes the mover's _cumulative_rewards and clears env.rewards."
            )

    def _follow_agents(self, game: _Game, listed: list[Agent], exits: dict[Agent, _Exit]) -> None:
        """Record who is in the game. One that is gone without a last turn has terminated."""
        check_known(game.copy, self._known, "env.agents", listed)
        for agent, seat in game.seats.items():
            self._arrays.in_game[seat.everyone.rows[0]] = playing = agent in listed
            if not playing and agent not in exits and agent in game.listed:
                truncated = bool(game.driver.truncations.get(agent))
                exits[agent] = _Exit(not truncated, truncated, False, None)
                game.owed.pop(agent, None)
        game.listed = listed

    def _write_exits(self, game: _Game, exits: dict[Agent, _Exit], reply: Reply) -> None:
        for agent, (terminated, truncated, observed, info) in exits.items():
            seat = game.seats[agent]
            if not observed and not terminated:
                raise VecEnvValueError(
                    f"Copy {game.copy}, agent {agent!r}: it was truncated and left env.agents with "
                    "no last turn, so a learner has no observation to bootstrap from. Keep it "
                    "listed until its step(None)."
                )
            if not observed:
                seat.write_observations(seat.index(()), {})
            vanished = () if observed else (agent,)
            seat.write_flags(seat.everyone, {agent: (terminated, truncated)}, vanished)
            if info or not isinstance(info, dict | None):
                seat.write_infos(seat.everyone, {agent: info}, reply.final_infos)

    def _was_ended(self, game: _Game, mover: Agent) -> bool:
        """Whether a call has taken the mover's turn away, by finishing it or the game."""
        env, game.touched = game.driver, False
        try:
            agent = env.agent_selection
            if mover not in env.agents or env.terminations[mover] or env.truncations[mover]:
                return True
        except Exception as error:
            raise stepping_error(game.copy, "step()", error) from error
        if agent != mover:
            raise VecEnvValueError(
                f"Copy {game.copy}: the action is for {mover!r}, but a call has given the turn to "
                f"{agent!r}. Set positions up in the env's reset(), through its options."
            )
        return False


def _is_paid(reward: Any) -> bool:
    """Whether it is anything but a plain zero. `_number` then judges it."""
    return type(reward) is np.ndarray or reward != 0


def _number(seat: TeamRows, reward: Any) -> float:
    plain = isinstance(reward, int | float | np.integer | np.floating)
    return float(reward if plain else seat.checked_reward(seat.team.agents[0], reward))
