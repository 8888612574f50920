"""Teams that win or lose together: `finish="together"` and `team_reward`, for every simulator.

A simulator keeps who is really playing in `Lives`. After each of its calls, this writes what the
caller sees. The rows then follow `black_death_v3`'s rule, and a test holds the two equal.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from supersuit_next._core.buffers import Buffers, Lives, TeamBuffers
from supersuit_next._core.info_table import InfoTable
from supersuit_next._core.layout import Layout, select
from supersuit_next._shard.commands import Reply


class Together:
    """Edits the rows that a simulator has written. Each method takes copies in rising order.

    A turn-based game only has its rewards shared. Its players wait for their results anyway, and
    the view of a seat plays a game out before it ends the learner's episode.
    """

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._buffers = buffers
        self._teams: list[tuple[TeamBuffers, Lives]] = []  # of shape (copies, agents)
        for team in buffers.teams:
            if (arrays := team.by_agent(layout.num_copies)).lives:
                self._teams.append((arrays, arrays.lives))
        self._played = [team.by_agent(layout.num_copies) for team in buffers.as_played().teams]
        columns = [agent for team in layout.teams for agent in team.agents]
        self._sharing = [[*map(columns.index, members)] for members in layout.sharing]

    def after_reset(self, copies: Sequence[int]) -> None:
        """Put every agent in the new games, even one that the env has yet to bring in."""
        chosen = select(copies)
        for arrays, lives in self._teams:
            arrays.in_game[chosen] = arrays.acts_next[chosen] = True
            lives.terminated[chosen] = lives.truncated[chosen] = False

    def after_step(self, copies: Sequence[int], ended: list[int] | None) -> list[int] | None:
        """Share the rewards, and hold back flags. `ended` and the result are as a step returns."""
        chosen = select(copies)
        if self._sharing:
            self._share_rewards(chosen)
        if not self._teams:
            return ended
        for arrays, lives in self._teams:
            arrays.acts_next[chosen] = lives.acts_next[chosen] >= lives.in_game[chosen]
        if ended is not None:
            self._hold_back_flags(copies, ended)
        return ended or None

    def keep_infos_of_the_fallen(self, reply: Reply) -> None:
        """An agent that falls has not finished, so its last info is an ordinary one."""
        for team, table in reply.final_infos.items() if self._teams else ():
            playing_on = set(np.flatnonzero(~self._buffers.teams[team].finished).tolist())
            for row, info in table.drop(playing_on):
                reply.infos.setdefault(team, InfoTable()).add([row], [info])

    def get_state(self, copy: int) -> list[Any]:
        """What is known of the copy's game here, and not in its simulator."""
        return [array[copy].copy() for array in self._remembered()]

    def set_state(self, copy: int, state: list[Any]) -> None:
        """Take what `get_state` gave."""
        for array, row in zip(self._remembered(), state, strict=True):
            array[copy] = row

    def _remembered(self) -> list[Any]:
        return [
            array
            for arrays, lives in self._teams
            for array in (arrays.in_game, arrays.acts_next, lives.terminated, lives.truncated)
        ]

    def _hold_back_flags(self, copies: Sequence[int], ended: list[int]) -> None:
        """Note the flags of those who fell, and raise everyone's in the games that have `ended`."""
        chosen, going_on = select(copies), sorted(set(copies).difference(ended))
        truncated = np.hstack([arrays.truncated[ended] for arrays, _ in self._teams])
        timed_out = truncated.any(axis=1, keepdims=True)
        for arrays, lives in self._teams:
            fell = arrays.finished[chosen]
            lives.terminated[chosen] = np.where(
                fell, arrays.terminated[chosen], lives.terminated[chosen]
            )
            lives.truncated[chosen] = np.where(
                fell, arrays.truncated[chosen], lives.truncated[chosen]
            )
            for flags in (arrays.terminated, arrays.truncated, arrays.finished, arrays.unobserved):
                flags[going_on] = False
            # An agent that never played gets the game's flag.
            never = ~(lives.terminated[ended] | lives.truncated[ended])
            arrays.terminated[ended] = lives.terminated[ended] | (never & ~timed_out)
            arrays.truncated[ended] = lives.truncated[ended] | (never & timed_out)
            arrays.finished[ended] = True
            arrays.in_game[ended] = arrays.acts_next[ended] = False

    def _share_rewards(self, chosen: slice | list[int]) -> None:
        """Give each member of a team the mean reward of those members that the env paid."""
        rewards = np.hstack([team.rewards[chosen] for team in self._played])
        paid = np.hstack([team.in_game[chosen] | team.finished[chosen] for team in self._played])
        if self._teams:
            paid &= ~np.hstack([lives.unpaid[chosen] for _, lives in self._teams])
        paid |= rewards != 0
        for members in self._sharing:
            # The order in which `sum` adds may depend on the number of copies, and `cumsum`'s not.
            totals = rewards[:, members].cumsum(axis=1, dtype=np.float64)[:, -1]
            rewards[:, members] = (totals / np.maximum(paid[:, members].sum(axis=1), 1))[:, None]
        start = 0
        for team in self._played:
            team.rewards[chosen] = rewards[:, start : (start := start + team.rewards.shape[1])]
