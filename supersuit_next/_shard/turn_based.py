"""The simulator for turn-based games: one move in each `AECEnv`."""

import copy as copying
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pettingzoo import AECEnv

from supersuit_next._core.agents import has_terminated
from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Agent, Layout
from supersuit_next._core.spaces import observed_mask
from supersuit_next._core.states import keeps_state
from supersuit_next._core.writers import RowWriter, pad
from supersuit_next._envs.building import Built
from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.driver import driver_in, path_of
from supersuit_next._fast.direct.turns import Audits, DirectAEC
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Path, Reply, ResetArgs
from supersuit_next._shard.masks import MaskFinder, declared_masks
from supersuit_next._shard.results import check_known, known_rewards, stepping_error, stray_reward
from supersuit_next._shard.rows import StateRow, TeamRows, discrete_members

_NO_STEP: Any = object()  # in place of an action: only see whose turn it is
_CLOSE_ENOUGH = 1e-4  # an env may add its rewards up in float32
_NUMBERS = (int, float, np.integer, np.floating)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Exit(NamedTuple):
    """How a player left the game."""

    terminated: bool
    truncated: bool
    observed: bool  # it had a last observation
    info: Any


class _Game:
    """One env, a row for each player, and whose turn it is.

    Attributes:
        listed: `env.agents`. The game is over if it is empty.
        no_rewards: What `env.rewards` is after a move that pays nobody.
        paid: Rewards that are not yet in the rows. Those of a reset wait for the first step.
        owed: What each player has been paid since its last turn, which `last()` must agree with.
        opening: What the reset paid to the players who have not yet had a turn.
        moved: Whether this game has had a move.
        touched: Whether a call may have changed the env since the last move.
    """

    def __init__(self, copy: int, built: Built, seats: dict[Agent, TeamRows], masks: MaskFinder):
        self.copy, self.seats, self.masks = copy, seats, masks
        self.rows = {agent: seat.everyone.rows[0] for agent, seat in seats.items()}
        self.source, self.env, self.direct = built.source, built.env, built.direct
        self.driver = built.driver
        # Where `agents`, `rewards` and the rest are quickest to read.
        self.stepped_env = self.driver
        self._layers = [*takewhile(lambda each: isinstance(each, AECEnv), layers(self.source))]
        self.state: StateRow | None = None
        self.mover: Agent = None
        self.listed: list[Agent] = []
        self.no_rewards: dict[Agent, int] = {}
        self.paid: dict[Agent, float] = {}
        self.owed: dict[Agent, float] = {}
        self.opening: dict[Agent, float] = {}
        self.moved = False
        self.touched = False

    def reset(self, args: ResetArgs, audits: Audits) -> None:
        driver, seed, options = self.driver, args[0], snapshot(args[1])
        if self.touched:
            self.find_route_again()
        if isinstance(driver, DirectAEC):
            driver.reset(seed, options, audits)
            self.stepped_env = driver.stepped_env
        else:
            driver.reset(seed=seed, options=options)

    def find_route_again(self) -> None:
        """Have direct drive allow for whatever a call has done to the env."""
        if (driver := driver_in(self.driver)) is not None:
            driver.find_route_again()
        if isinstance(self.driver, DirectAEC):
            self.stepped_env = self.driver.stepped_env

    def clear_rewards(self) -> None:
        """Zero `env.rewards`, which have been paid, before a `step(None)`.

        That step should do so itself. Shimmy's does not, and would pay them a second time.
        """
        for layer in self._layers:
            rewards = vars(layer).get("rewards")
            if type(rewards) is dict:  # a new one, because the env may use its own elsewhere too
                layer.rewards = dict.fromkeys(rewards, 0)
            elif rewards:
                layer.rewards = copying.copy(rewards)
                layer.rewards.update(dict.fromkeys(rewards, 0))


class TurnBasedSimulator:
    """The only code that calls an AEC env's `step`. See `Simulator` for what it promises.

    It makes the calls of an `agent_iter` loop. A row changes only on its player's turns, so the row
    of one who waits holds what it saw last, and only the mover and those who leave give infos.

    A move often costs less than the code around it. So values of the usual form are written
    straight into the arrays. Others go through the player's `TeamRows`, which raises the errors.
    """

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        (self._team,), (self._arrays,) = layout.teams, buffers.teams
        self._teams_of_one = [replace(self._team, agents=(agent,)) for agent in layout.agents]
        self._known = frozenset(layout.agents)
        self._mask_paths = declared_masks(layout.teams)
        self._mask_is_in_row = observed_mask(self._team.observation) is not None
        self._write_observation = RowWriter(self._team.observation, self._arrays.observations).write
        self._members = discrete_members(self._team.action.space)
        self._games: dict[int, _Game] = {}
        # Checking for patched code is slow, so all the resets of one command share the answers.
        self._audits: Audits = {}
        self._audited_for: Reply | None = None  # that command's reply

    def add(self, copy: int, built: Built) -> None:
        seats = {
            team.agents[0]: TeamRows(copy, 0, team, self._arrays, self._known, row)
            for row, team in enumerate(self._teams_of_one, start=copy * len(self._known))
        }
        masks = MaskFinder(copy, built.env, built.plan, self._mask_paths)
        self._games[copy] = _Game(copy, built, seats, masks)
        if self._layout.state:
            self._games[copy].state = StateRow(copy, built.env, self._layout.state, self._buffers)

    def resume(self, copy: int, playing: Collection[Agent]) -> None:
        """Go on with a game that has been put into the copy's env, and whose rows are written."""
        game = self._games[copy]
        game.find_route_again()
        game.listed, game.no_rewards, game.moved = [*playing], dict.fromkeys(playing, 0), True
        game.mover = next((a for a, row in game.rows.items() if self._arrays.acts_next[row]), None)

    def remove(self, copy: int) -> None:
        """Forget the copy, if it is here."""
        self._games.pop(copy, None)

    def was_touched(self, copy: int) -> bool:
        """Whether a call may have changed the copy's game since its rows were written."""
        return (game := self._games.get(copy)) is not None and game.touched and bool(game.listed)

    def __contains__(self, copy: int) -> bool:
        return copy in self._games

    def __len__(self) -> int:
        return len(self._games)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        return zip(copies)  # one by one, so that a hang or an error is pinned on its own copy

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        if reply is not self._audited_for:
            self._audits, self._audited_for = {}, reply
        for copy, own_args in zip(copies, args, strict=True):
            game, arrays = self._games[copy], self._arrays
            try:
                game.reset(own_args, self._audits)
            except Exception as error:
                raise stepping_error(copy, "reset()", error) from error
            rows = slice(copy * len(game.rows), (copy + 1) * len(game.rows))
            arrays.in_game[rows] = arrays.acts_next[rows] = False
            for leaf, array in zip(self._team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, rows)
            game.listed, game.paid, game.owed = [], {}, {}
            game.moved = game.touched = False
            self._play(game, _NO_STEP, reply)
            if not game.listed:
                raise VecEnvValueError(
                    f"Copy {copy}: expected a player to move after reset(), but the game is "
                    "already over. Make reset() begin a game that has a move."
                )
            if game.state:
                game.state.write()

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        ended: list[int] | None = None
        arrays, members = self._arrays, self._members
        for copy in copies:
            game = self._games[copy]
            row = game.rows[game.mover]
            arrays.acts_next[row] = False
            if game.touched and self._was_ended(game):
                action = _NO_STEP
            elif members:
                action = members[arrays.actions[0].item(row)]
            else:
                action = self._team.action.row(arrays.actions, row)
            game.moved = True
            exits = self._play(game, action, reply)
            if game.paid:
                self._write_rewards(game)
            if exits:
                self._write_exits(game, exits, reply)
                ended = (ended or []) + ([] if game.listed else [copy])
            if game.state:
                over = not game.listed and all(each.terminated for each in exits.values())
                game.state.write(terminated=over)
        return ended

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        (copy,) = copies  # see `groups`
        game = self._games[copy]
        acting = [agent for agent, row in game.rows.items() if self._arrays.acts_next[row]]
        if acting and self._mask_is_in_row:
            seen = self._team.observation.row(self._arrays.observations, game.rows[acting[0]])
            game.masks.keep({acting[0]: seen}, {})
        return game.masks.legal(self._team, acting)

    def last_masks(
        self, copies: Sequence[int], team: int, rows: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        (copy,) = copies
        return self._games[copy].masks.last(self._team, rows)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        self._games[copy].touched |= not only_looks
        yield self._games[copy].env

    def path(self, copy: int) -> Path:
        return Path(*path_of(self._games[copy].driver, self._games[copy].direct))

    def get_state(self, copy: int) -> Any:
        game, place = self._games[copy], self._layout.agents.index
        if not keeps_state(game.source):
            return None
        by_agent = game.paid, game.owed, game.masks.kept
        return {
            "env": snapshot(queries.call("get_state", (), {}, copy, game.source)),
            # No move writes the rows of those who wait again, and this shard's may be its own.
            "rows": [array[copy].copy() for array in self._buffers.of(Part.CURRENT)],
            "turn": (place(game.mover), [*map(place, game.listed)], game.moved, game.touched),
            "by_agent": [{place(agent): x for agent, x in each.items()} for each in by_agent],
        }

    def set_state(self, copy: int, state: Any) -> None:
        game, agents = self._games[copy], self._layout.agents
        queries.call("set_state", (state["env"],), {}, copy, game.source)
        for array, rows in zip(self._buffers.of(Part.CURRENT), state["rows"], strict=True):
            array[copy] = rows
        mover, listed, game.moved, game.touched = state["turn"]
        game.mover, game.listed = agents[mover], [agents[place] for place in listed]
        game.no_rewards = dict.fromkeys(game.listed, 0)
        game.paid, game.owed, game.masks.kept = (
            {agents[place]: x for place, x in each.items()} for each in state["by_agent"]
        )

    def _play(self, game: _Game, action: Any, reply: Reply) -> dict[Agent, _Exit]:
        """Make a move, and then call `step(None)` for each player who has finished, in turn."""
        driver, env = game.driver, game.stepped_env
        exits: dict[Agent, _Exit] = {}
        while True:
            try:
                if action is None:
                    game.clear_rewards()
                if action is not _NO_STEP:
                    driver.step(action)
                rewards = env.rewards if action is not _NO_STEP or not game.moved else {}
                if listed := [*env.agents]:
                    agent = env.agent_selection
                    observation, due, terminated, truncated, info = driver.last()
            except Exception as error:
                doing = "step()" if game.moved else "last(), after reset()"
                raise stepping_error(game.copy, doing, error) from error
            try:
                pays = rewards != game.no_rewards
            except ValueError:  # arrays, which `_pay` refuses
                pays = True
            if pays:
                self._pay(game, rewards, listed)
            if not game.moved and not exits:
                game.opening = dict(game.paid)
            if listed != game.listed:
                self._follow_agents(game, listed, exits)
            if not listed:
                return exits
            if agent not in listed or (exits and agent in exits and (terminated or truncated)):
                raise _bad_selection(game.copy, agent, listed)
            if game.owed or type(due) is np.ndarray or due:
                self._check_reward(game, agent, due)
            row = game.rows[agent]
            observed = observation is not None or not terminated
            if observed and not self._write_observation(row, observation):
                seat = game.seats[agent]
                seat.write_observations(seat.everyone, {agent: observation})
            if not (terminated or truncated):
                break
            kept = None if info == {} else snapshot(info)
            if truncated:
                game.masks.keep_last([agent], {agent: observation}, {agent: info})
            exits[agent], action = _Exit(bool(terminated), bool(truncated), observed, kept), None
        game.mover, self._arrays.acts_next[row] = agent, True
        if exits:
            exits.pop(agent, None)  # it finished and rejoined within this move, so it plays on
        if type(info) is not dict or info:
            game.seats[agent].write_infos(game.seats[agent].everyone, {agent: info}, reply.infos)
        if not self._mask_is_in_row:
            game.masks.keep({agent: observation}, {agent: info})
        return exits

    def _pay(self, game: _Game, rewards: Any, listed: list[Agent]) -> None:
        """Add up the rewards. `last()` will report only those of players who are in the game."""
        if not self._known.issuperset(rewards):
            stayed = [agent for agent in game.listed if agent in listed]
            rewards = known_rewards(game.copy, self._known, stayed, rewards)
        for agent, value in rewards.items():
            is_in = agent in listed or agent in game.listed
            if (is_in or not self._team.drops_stray_rewards) and (
                reward := _number(game, agent, value)
            ):
                game.paid[agent] = game.paid.get(agent, 0.0) + reward
                if is_in:
                    game.owed[agent] = game.owed.get(agent, 0.0) + reward
                elif not self._layout.together:
                    raise stray_reward(game.copy, agent, value)

    def _check_reward(self, game: _Game, agent: Agent, due: Any) -> None:
        """Raise unless `last()` gives what the player has been paid since its last turn."""
        due, owed = _number(game, agent, due), game.owed.pop(agent, 0.0)
        opening = game.opening.pop(agent, 0.0)
        if _close(due, owed):
            return
        # Reward wrappers, as SuperSuit wrote them, show a reward at a reset that they never pay.
        if not _close(due, owed - opening):
            raise VecEnvValueError(
                f"Copy {game.copy}, agent {agent!r}: last() gives it a reward of {due}, but "
                f"env.rewards has paid it {owed} since its last turn, so one of them is wrong. "
                "Check that step() zeroes the mover's _cumulative_rewards, sets env.rewards anew "
                "and calls _accumulate_rewards(). To go by env.rewards alone, wrap the env in "
                "supersuit_next.reward_lambda_v0(env, lambda r: r)."
            )
        game.paid[agent] = game.paid.get(agent, 0.0) + due - owed

    def _follow_agents(self, game: _Game, listed: list[Agent], exits: dict[Agent, _Exit]) -> None:
        """Record who is in the game, and add an exit for each who left without a last turn."""
        check_known(game.copy, self._known, "env.agents", listed)
        for agent, row in game.rows.items():
            self._arrays.in_game[row] = playing = agent in listed
            if not playing and agent not in exits and agent in game.listed:
                exits[agent] = self._dropped(game, agent)
                game.owed.pop(agent, None)
        game.listed, game.no_rewards = listed, dict.fromkeys(listed, 0)

    def _dropped(self, game: _Game, agent: Agent) -> _Exit:
        """The exit of a player who got no last turn. If it was only truncated, it is observed."""
        env, seat = game.stepped_env, game.seats[agent]
        terminated = has_terminated(agent, (), env.terminations, env.truncations)
        truncated, info = bool(env.truncations.get(agent)), snapshot(env.infos.get(agent) or None)
        if terminated:
            return _Exit(True, truncated, False, info)
        try:
            observation = game.driver.observe(agent)
        except Exception as error:
            raise VecEnvValueError(
                f"Copy {game.copy}, agent {agent!r}: it was truncated and left env.agents, and "
                f"observe() then raised {error!r}, so a learner has no observation to bootstrap "
                "from. Keep it listed until its step(None)."
            ) from error
        seat.write_observations(seat.everyone, {agent: observation})
        game.masks.keep_last([agent], {agent: observation}, {agent: info})
        return _Exit(False, True, True, info)

    def _write_rewards(self, game: _Game) -> None:
        for agent, reward in game.paid.items():
            if abs(reward) <= _FLOAT32_MAX:
                self._arrays.rewards[game.rows[agent]] = reward
            else:
                game.seats[agent].write_rewards(game.seats[agent].everyone, game.paid)
        game.paid = {}

    def _write_exits(self, game: _Game, exits: dict[Agent, _Exit], reply: Reply) -> None:
        arrays = self._arrays
        for agent, (terminated, truncated, observed, info) in exits.items():
            row, seat = game.rows[agent], game.seats[agent]
            arrays.terminated[row], arrays.truncated[row] = terminated, truncated
            arrays.finished[row] = True
            if not observed:
                arrays.unobserved[row] = True
                seat.write_observations(seat.index(()), {})
            if info is not None:
                seat.write_infos(seat.everyone, {agent: info}, reply.final_infos)

    def _was_ended(self, game: _Game) -> bool:
        """Whether a call has taken the mover's turn away, by finishing it or the game."""
        game.find_route_again()
        env, mover, game.touched = game.stepped_env, game.mover, False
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


def _number(game: _Game, agent: Agent, reward: Any) -> float:
    plain = isinstance(reward, _NUMBERS)
    return float(reward if plain else game.seats[agent].checked_reward(agent, reward))


def _close(one: float, other: float) -> bool:
    """Whether two sums of rewards agree. NaN passes, since it is for `check=True` to find."""
    alike = math.isclose(one, other, rel_tol=_CLOSE_ENOUGH, abs_tol=_CLOSE_ENOUGH)
    return alike or (math.isnan(one) and math.isnan(other))


def _bad_selection(copy: int, agent: Agent, listed: list[Agent]) -> VecEnvValueError:
    if agent not in listed:
        return VecEnvValueError(
            f"Copy {copy}: expected env.agent_selection to be one of env.agents, {listed}, got "
            f"{agent!r}. Select a player who is in the game."
        )
    return VecEnvValueError(
        f"Copy {copy}, agent {agent!r}: expected step(None) to take it out of env.agents, since it "
        "has finished, but it is selected again. Make step() call self._was_dead_step(action) for "
        "such an agent."
    )
