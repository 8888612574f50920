"""The one piece of code that resets and steps a copy, and writes its rows."""

from __future__ import annotations

import copy as copying
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Agent, Layout
from supersuit_next._envs.building import Built
from supersuit_next._shard.commands import Order, Reply
from supersuit_next._shard.results import (
    RESET_FIELDS,
    STEP_FIELDS,
    check_known,
    check_result,
    turnover,
)
from supersuit_next._shard.rows import TeamRows
from supersuit_next._shard.state import StateRow
from supersuit_next._util.errors import VecEnvValueError, env_error


class Stepper:
    """Runs one copy. Every call that writes observations writes all of the copy's rows.

    Attributes:
        env: The copy, for everything but `reset` and `step`.
        padder: The layer of `env` that `pad=True` added, if any.
        over: No game is running: the last has ended, or none has begun.
        begun: The env has been reset, so it has had its seed.
        observations: What the env last returned, not copied.
        infos: Likewise.
    """

    def __init__(self, copy: int, built: Built, layout: Layout, buffers: Buffers) -> None:
        self.copy = copy
        self.env = built.env
        self.padder = built.padder
        self._driver = built.driver
        self._known = frozenset(layout.agents)
        self.teams = [
            TeamRows(copy, index, team, buffers.teams[index], self._known)
            for index, team in enumerate(layout.teams)
        ]
        self._state = StateRow(copy, self.env, layout.state, buffers) if layout.state else None
        self._no_actions: dict[Agent, Any] = {}  # has the keys, in the order of `env.agents`
        self._no_infos: dict[Agent, dict[Any, Any]] = {}  # an empty one for each live agent
        self.over = True
        self.begun = False
        self.observations: Mapping[Agent, Any] = {}
        self.infos: Mapping[Any, Any] = {}
        self._shown: Collection[Agent] = ()  # whose observations the rows hold
        self._live: Collection[Agent] = ()  # whose next action will be used
        self._listed: list[Agent] = []  # env.agents, which some envs leave finished agents in
        self._steady: list[Agent] | None = None  # `_listed`, if it is just the live agents
        self._spare_seed: int | None = None  # set while standing in for a lost copy
        self._spare_is_reset = False

    def reset(self, order: Order, reply: Reply) -> None:
        """Begin a game."""
        self.over = True
        result = self._reset_env(order)
        check_result(self.copy, "reset", RESET_FIELDS, result)
        listed = self._env_agents()
        check_known(self.copy, self._known, "env.agents", listed)
        if not listed:
            raise VecEnvValueError(
                f"Copy {self.copy}: expected at least one agent in env.agents after reset(), got "
                "none. A game with no agents is over, so set env.agents in reset()."
            )
        if self._state:
            self._state.write(reply, game_over=False)
        self.observations, self.infos = result
        self._spare_seed = None
        self.begun = True
        self._set_agents(listed, set(listed))
        self._show(self._live)
        for rows in self.teams:
            rows.forget_the_gone()
            rows.write_infos(rows.live, self.infos, reply.infos)

    def step(self, reply: Reply, same_step: bool) -> None:
        """Play one step of the running game, into rows whose rewards and flags are zero."""
        if self._spare_seed is not None:
            self._cut_short(reply, same_step)
            return
        actions = self._no_actions.copy()
        for rows in self.teams:
            rows.actions.read(actions)
        try:
            # The list is empty only if a `call` has ended the game since the last step.
            result = self._driver.step(actions) if actions else ({}, {}, {}, {}, {})
            listed = [*self._driver.agents]
        except Exception as error:
            raise env_error(self.copy, "step()", error) from error

        # Most steps change nothing about who is playing, and need no look at single agents.
        try:
            observations, rewards, terminations, truncations, infos = result
            steady = (
                listed == self._steady
                and len(rewards) == len(listed) <= len(observations)
                and type(infos) is type(observations) is dict
                and not any(terminations.values())
                and not any(truncations.values())
            )
            has_infos = infos != self._no_infos
        except (AttributeError, TypeError, ValueError):
            steady = False
        if not steady:
            self._write_any_step(listed, result, reply, same_step)
            return
        if self._state:
            self._state.write(reply, game_over=False)
        self.observations, self.infos, self._shown = observations, infos, self._live
        for rows in self.teams:
            rows.write_live(observations, rewards)
            if has_infos:
                rows.write_infos(rows.live, infos, reply.infos)

    def rest(self) -> None:
        """Fill the rows with padding, and drop the game if one is running."""
        self._set_agents([], ())
        self._show(())

    def repeat(self) -> None:
        """Write the current observations again, into arrays that have been replaced."""
        self._show(self._shown)

    def notice_changes(self) -> None:
        """Catch up with any change that `call` or `set_attr` made to `env.agents`."""
        if not self.over and self._spare_seed is None:
            listed = self._env_agents()
            check_known(self.copy, self._known, "env.agents", listed)
            self._set_agents(listed, self._live)

    def take_over(self, seed: int) -> None:
        """Stand in for a lost copy whose rows are in the buffers: the next step truncates them."""
        live = [
            a for rows in self.teams for a, on in zip(rows.agents, rows.mask, strict=True) if on
        ]
        self._set_agents(live, set(live))
        self._spare_seed = seed

    def ensure_usable(self) -> None:
        """Reset a stand-in's env, which cannot render or answer most calls until it has been."""
        if self._spare_seed is not None and not self._spare_is_reset:
            self._reset_env(Order(self._spare_seed, None))
            self._spare_is_reset = True

    def _write_any_step(
        self, listed: list[Agent], result: Any, reply: Reply, same_step: bool
    ) -> None:
        """Write any step, whoever finished or joined on it."""
        check_result(self.copy, "step", STEP_FIELDS, result)
        check_known(self.copy, self._known, "env.agents", listed)
        for name, values in zip(STEP_FIELDS[1:4], result[1:4], strict=True):
            check_known(self.copy, self._known, f"the {name}", values)
        lingering = set(self._listed).difference(self._live)
        try:
            live, finished = turnover(self._live, lingering, listed, result)
        except ValueError as error:
            raise VecEnvValueError(
                f"Copy {self.copy}: expected one bool per agent in the terminations and "
                f"truncations, got {result[2]} and {result[3]}."
            ) from error
        if self._state and self._spare_seed is None:
            truncated = not any(ended for ended, _ in finished.values())
            self._state.write(reply, game_over=not live, truncated=truncated)
        observations, rewards, _, _, self.infos = result
        if any(np.any(rewards[a]) for a in rewards.keys() - live - finished.keys()):
            reply.warnings.append(
                "The env rewarded an agent that is not in the game. Its row is padding, so such "
                "rewards are dropped. Pay an agent no later than the step on which it finishes."
            )
        # An agent may vanish without a last observation, unless a learner would bootstrap from it.
        vanished = {a for a, (ended, _) in finished.items() if ended and a not in observations}
        self.observations = observations
        observed = finished.keys() - vanished
        self._set_agents(listed, live)
        self._show(live if same_step else live | observed)
        for rows in self.teams:
            present, done = rows.roster(live | finished.keys()), rows.roster(finished)
            rows.write_rewards(present, rewards)
            rows.write_infos(rows.live if same_step else present, self.infos, reply.infos)
            if done.agents:
                rows.write_flags(done, finished)
                if same_step:
                    rows.write_observations(rows.roster(observed), observations, final=True)
                    rows.write_infos(done, self.infos, reply.final_infos)
        if not live:
            reply.ended.append(self.copy)

    def _cut_short(self, reply: Reply, same_step: bool) -> None:
        """End a lost copy's game as a time limit would, on its last good observations."""
        last = {a: value for rows in self.teams for a, value in rows.read_observations().items()}
        self._write_any_step([], (last, {}, {}, dict.fromkeys(last, True), {}), reply, same_step)
        if self._state:
            self._state.keep_as_final()

    def _reset_env(self, order: Order) -> Any:
        try:
            # Keywords, because the second positional argument is not `options` in every env.
            return self._driver.reset(seed=order.seed, options=copying.deepcopy(order.options))
        except Exception as error:
            raise env_error(self.copy, "reset()", error) from error

    def _env_agents(self) -> list[Agent]:
        try:
            return list(self._driver.agents)
        except Exception as error:
            raise env_error(self.copy, "env.agents", error) from error

    def _set_agents(self, listed: list[Agent], live: Collection[Agent]) -> None:
        self._listed, self._live, self.over = listed, live, not live
        self._steady = listed if set(listed) == live else None
        self._no_infos = {agent: {} for agent in live}
        self._no_actions = dict.fromkeys(listed)
        for rows in self.teams:
            rows.set_live(live)
            rows.actions.choose(self._no_actions, live)

    def _show(self, agents: Collection[Agent]) -> None:
        self._shown = agents
        for rows in self.teams:
            roster = rows.live if agents is self._live else rows.roster(agents)
            rows.write_observations(roster, self.observations)
