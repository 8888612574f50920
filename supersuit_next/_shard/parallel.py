"""The simulator for parallel envs: a loop over them, plain or by direct drive."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.agents import agents_in, without_all
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError, env_error
from supersuit_next._core.layout import Agent, Layout
from supersuit_next._core.spaces import MASK_KEYS
from supersuit_next._core.states import keeps_state
from supersuit_next._envs.building import Built
from supersuit_next._envs.from_gymnasium import FromGymnasium
from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.driver import path_of
from supersuit_next._preprocess.wrappers import Parallel
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Path, Reply, ResetArgs
from supersuit_next._shard.masks import MaskFinder, declared_masks
from supersuit_next._shard.results import (
    check_known,
    check_result,
    known_rewards,
    stepping_error,
    turnover,
)
from supersuit_next._shard.rows import StateRow, TeamRows

_MASK, _MASKS = MASK_KEYS


class _Game:
    """One env, its rows, and who is playing in it.

    Attributes:
        live: The agents that act next.
        waiting: The other agents in the game.
        flagged: Those that the last step finished. If they are still listed, they may play on.
        listed: `env.agents`, in which some envs leave agents that have finished.
        steady: `listed` if those are all who are in the game, and otherwise None.
        no_actions: The keys of a step's actions, in the env's order.
        no_infos: The infos of a step on which the env has nothing to tell.
    """

    def __init__(self, copy: int, built: Built, teams: list[TeamRows], masks: MaskFinder) -> None:
        self.copy, self.teams, self.masks = copy, teams, masks
        self.source, self.env, self.direct = built.source, built.env, built.direct
        self.driver: Parallel = built.driver
        self.state: StateRow | None = None
        self.live: Collection[Agent] = ()
        self.flagged: Collection[Agent] = ()
        self.adapter = next((x for x in layers(self.env) if isinstance(x, FromGymnasium)), None)

    def set_live(
        self, listed: list[Agent], live: Collection[Agent], flagged: Collection[Agent] = ()
    ) -> None:
        self.live = live
        self.flagged = () if self.adapter and self.adapter.lists_everyone else flagged
        self.waiting = set(self.adapter.waiting) if self.adapter else ()
        self.no_infos: dict[Agent, dict[Any, Any]] = {agent: {} for agent in live}
        for rows in self.teams:
            rows.set_live(live, self.waiting)
        self.set_listed(listed)

    def set_listed(self, listed: list[Agent]) -> None:
        self.listed = listed
        self.steady = listed if set(listed) == self.live and not self.waiting else None
        self.no_actions: dict[Agent, Any] = dict.fromkeys(listed)
        for rows in self.teams:
            rows.set_listed(self.no_actions, self.live, self.flagged)


class ParallelSimulator:
    """The only code that calls a parallel env's `step`. See `Simulator` for what it promises."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._known = frozenset(layout.agents)
        self._mask_paths = declared_masks(layout.teams)
        self._nested = any(team.observation.nested for team in layout.teams)
        self._games: dict[int, _Game] = {}

    def add(self, copy: int, built: Built) -> None:
        layout, buffers = self._layout, self._buffers
        teams = [
            TeamRows(copy, index, team, buffers.teams[index], self._known)
            for index, team in enumerate(layout.teams)
        ]
        masks = MaskFinder(copy, built.env, built.plan, self._mask_paths)
        game = self._games[copy] = _Game(copy, built, teams, masks)
        if game.adapter:
            game.adapter.pays_the_fallen = layout.together
        if layout.state:
            game.state = StateRow(copy, built.env, layout.state, buffers)

    def resume(self, copy: int, live: Collection[Agent], flagged: Collection[Agent] = ()) -> None:
        """Go on with a game that has been put into the copy's env, in which `live` are playing."""
        game = self._games[copy]
        game.set_live(self._listed(game), set(live), flagged)

    def remove(self, copy: int) -> None:
        """Forget the copy, if it is here."""
        self._games.pop(copy, None)

    def __contains__(self, copy: int) -> bool:
        return copy in self._games

    def __len__(self) -> int:
        return len(self._games)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        return zip(copies)  # one by one, so that a hang or an error is pinned on its own copy

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        for copy, (seed, options) in zip(copies, args, strict=True):
            game = self._games[copy]
            try:
                # Keywords, because the second positional argument is not `options` in every env.
                result = game.driver.reset(seed=seed, options=snapshot(options))
            except Exception as error:
                raise stepping_error(copy, "reset()", error) from error
            check_result(copy, self._known, "reset", result)
            listed = self._listed(game)
            if not listed:
                raise VecEnvValueError(
                    f"Copy {copy}: expected at least one agent in env.agents after reset(), got "
                    "none. A game with no agents is over, so set env.agents in reset()."
                )
            observations, infos = result
            game.set_live(listed, set(listed))
            for rows in game.teams:
                rows.write_observations(rows.live, observations)
            self._write_live_infos(game, observations, infos, reply)
            if game.state:
                game.state.write()

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        (copy,) = copies  # see `groups`
        game = self._games[copy]
        actions, driver, teams = game.no_actions.copy(), game.driver, game.teams
        for rows in teams:
            rows.read_actions(actions)
        try:
            # There may be nobody left, if a `call` has ended the game since the last step.
            result = driver.step(actions) if actions or game.waiting else ({}, {}, {}, {}, {})
            listed = [*driver.agents]
        except Exception as error:
            raise stepping_error(copy, "step()", error) from error

        # Most steps change nothing about who is playing, and need no look at single agents.
        try:
            observations, rewards, terminations, truncations, infos = result
            steady = (
                listed == game.steady
                and (num_seen := len(observations)) >= (num_paid := len(rewards)) == len(listed)
                and type(infos) is type(observations) is dict
                and not any(terminations.values())
                and not any(truncations.values())
            )
            has_infos = infos != game.no_infos
        except (AttributeError, TypeError, ValueError):
            steady = False
        if not steady:
            if not self._write_any_step(game, listed, result, reply):
                return None
            return [] if game.live or game.waiting else [copy]
        has_masks = self._nested or game.masks.agents or num_seen > num_paid
        for rows in teams:
            rows.write_live(observations, rewards)
            if has_infos and rows.write_infos(rows.live, infos, reply.infos):
                has_masks = True
        if has_masks:
            self._keep_masks(game, observations, infos, reply)
        if game.state:  # last, because the env may reuse its arrays for it
            game.state.write()
        return None

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        (copy,) = copies
        game = self._games[copy]
        rows = game.teams[team]
        masks = game.masks.legal(rows.team, rows.acting())
        # An agent that may have respawned gets its row's action, so that must be a legal one.
        if game.flagged and any(each.acting() for each in game.teams):
            for place, agent in rows.just_flagged:
                if (own := game.masks.legal(rows.team, [agent])[place]).any():
                    masks[place] = own
        return masks

    def last_masks(
        self, copies: Sequence[int], team: int, rows: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        (copy,) = copies
        return self._games[copy].masks.last(self._layout.teams[team], rows)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        game = self._games[copy]
        try:
            yield game.env
        finally:
            if game.live and (listed := self._listed(game)) != game.listed:
                game.set_listed(listed)

    def path(self, copy: int) -> Path:
        return Path(*path_of(self._games[copy].driver, self._games[copy].direct))

    def get_state(self, copy: int) -> Any:
        game, agents = self._games[copy], list(enumerate(self._layout.agents))
        if not keeps_state(game.source):
            return None
        masks = game.masks.kept
        return {
            "env": snapshot(queries.call("get_state", (), {}, copy, game.source)),
            "live": [place for place, agent in agents if agent in game.live],
            "flagged": [place for place, agent in agents if agent in game.flagged],
            "masks": {place: masks[agent] for place, agent in agents if agent in masks},
            **({"adapter": snapshot(game.adapter.save())} if game.adapter else {}),
        }

    def set_state(self, copy: int, state: Any) -> None:
        game, agents = self._games[copy], self._layout.agents
        queries.call("set_state", (state["env"],), {}, copy, game.source)
        if game.adapter:
            game.adapter.load(snapshot(state["adapter"]))
        live, flagged = ([agents[x] for x in state[key]] for key in ("live", "flagged"))
        self.resume(copy, live, flagged)
        game.masks.kept = {agents[place]: kept for place, kept in state["masks"].items()}

    def _write_any_step(self, game: _Game, listed: list[Agent], result: Any, reply: Reply) -> bool:
        """Write a step on which agents may have finished or joined. Return whether any finished."""
        listed = agents_in(listed)
        result = without_all(result, [*game.live, *listed])
        check_known(game.copy, self._known, "env.agents", listed)
        check_result(game.copy, self._known, "step", result)
        lingering = set(game.listed).difference(game.live)  # finished, but still in env.agents
        waiting = set(game.adapter.waiting if game.adapter else ())
        try:
            staying = {*game.live, *game.waiting} - waiting
            live, finished = turnover(staying, lingering, listed, result)
        except ValueError as error:
            raise VecEnvValueError(
                f"Copy {game.copy}: expected one bool per agent in the terminations and "
                f"truncations, got {result[2]} and {result[3]}."
            ) from error
        observations, rewards, _, _, infos = result
        rewards = known_rewards(game.copy, self._known, game.live, rewards)
        unseen = {agent for agent in finished if observations.get(agent) is None}
        present, lenient = live | finished.keys(), self._layout.old_names
        if lenient and live:  # in SuperSuit a flag takes nobody out of a game that goes on
            live |= (finished.keys() & listed) - unseen
        # An agent may vanish without a last observation, unless a learner would bootstrap from it.
        vanished = {agent for agent in unseen if lenient or finished[agent][0]}
        game.set_live(listed, live, finished.keys() - unseen)
        for rows in game.teams:
            shown, done = rows.index(present), rows.index(finished)
            rows.write_observations(
                rows.index(present - vanished) if vanished else shown, observations
            )
            rows.write_rewards(rows.index(present | waiting) if waiting else shown, rewards)
            if done.agents:
                rows.write_flags(done, finished, vanished)
                rows.write_infos(done, infos, reply.final_infos)
        if truncated := [agent for agent, flags in finished.items() if flags[1]]:
            game.masks.keep_last(truncated, observations, infos)
        self._write_live_infos(game, observations, infos, reply)
        if game.state:
            over = not (live or waiting)
            game.state.write(terminated=over and all(t for t, _ in finished.values()))
        return bool(finished)

    def _write_live_infos(self, game: _Game, observations: Any, infos: Any, reply: Reply) -> None:
        """Write the infos of the agents that act next, and keep their masks."""
        in_infos = [rows.write_infos(rows.live, infos, reply.infos) for rows in game.teams]
        if game.live and (self._nested or any(in_infos) or len(observations) > len(game.live)):
            self._keep_masks(game, observations, infos, reply)
        elif game.masks.agents:
            game.masks.keep({}, {})

    def _keep_masks(self, game: _Game, observations: Any, infos: Any, reply: Reply) -> None:
        """Keep the masks of a result whose infos have been written."""
        if self._nested or len(observations) > len(game.live):
            return game.masks.keep(observations, infos)
        # The info table has already checked and stacked them, which is most of the work.
        live = game.teams[0].live
        if len(live.rows) == len(game.live) and _MASK not in infos and _MASKS not in infos:
            column = reply.infos[0].get(_MASK) if 0 in reply.infos else None
            if column and (stacked := column.last(live.rows)) is not None:
                return game.masks.keep_stacked(live.agents, stacked)
        game.masks.keep({}, infos)

    def _listed(self, game: _Game) -> list[Agent]:
        try:
            listed = agents_in(game.driver.agents)
        except Exception as error:
            raise env_error(game.copy, "env.agents", error) from error
        check_known(game.copy, self._known, "env.agents", listed)
        return listed
