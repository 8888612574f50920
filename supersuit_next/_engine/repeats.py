"""Noticing an env that keeps the seed of an unseeded run, and so plays one game for ever."""

import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Layout
from supersuit_next._engine.episodes import Episodes
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Query
from supersuit_next._util.errors import notify

_MOST_WATCHED = 16
_REPEATS = 2, 4  # of each copy's start: if the env holds its seed, and if that cannot be seen


class RepeatWatch:
    """Compares the first observations of some copies' games, until one differs.

    Many envs have only one start, so repeats alone say nothing. They count if the env has the seed
    among its attributes, or if equal envs with other seeds repeat other starts.

    Args:
        layout: The rows.
        episodes: The seeds.
        equal: Whether all copies come from one factory.
    """

    def __init__(self, layout: Layout, episodes: Episodes, *, equal: bool) -> None:
        self._teams, self._episodes, self._equal = layout.teams, episodes, equal
        self._watched = range(min(layout.num_copies, _MOST_WATCHED))
        self._starts: dict[int, bytes] = {}
        self._games: Counter[int] = Counter()
        self._has_asked = False
        self.is_over = False

    def see(
        self,
        began: Sequence[int],
        buffers: Buffers,
        ask: Callable[[Query, list[int]], Sequence[bool]],
    ) -> None:
        """Look at the copies that have just begun a game, and warn once it is clear."""
        for copy in filter(self._watched.__contains__, began):
            seed = self._episodes.invented_seed(copy)
            pairs = zip(self._teams, buffers.teams, strict=True)
            start = pickle.dumps([[a[t.rows([copy])] for a in b.observations] for t, b in pairs])
            if seed is None or self._starts.setdefault(copy, start) != start:
                self.is_over = True
                return
            self._games[copy] += 1
            repeats = min(self._games[each] for each in self._watched) - 1
            if repeats == _REPEATS[0] and not self._has_asked:
                self._has_asked = True
                if ask(partial(queries.holds_seed, seed), [copy])[0]:
                    return self._warn()
                self.is_over = not self._equal or len({*self._starts.values()}) == 1
            if repeats == _REPEATS[1] and not self.is_over:
                return self._warn()

    def _warn(self) -> None:
        self.is_over = True
        notify(
            "The env seems to keep the seed that the first reset() drew for it, and to begin every "
            "game from that: all of a copy's games have begun alike. Make the vector env with "
            "reseed_episodes=True to give each game its own seed."
        )
