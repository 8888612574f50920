"""The seeds of autoresets, which a shard derives itself so that they need no round trip."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from supersuit_next._core.seeds import game_seeds
from supersuit_next._shard.commands import NewGame


class AutoresetSeeds(dict[int, Iterator[int | None]]):
    """By copy: the seeds of the games that follow the last one that the caller began."""

    def begin(self, copies: Sequence[int], games: Sequence[NewGame]) -> None:
        """Count on from these games, which the caller has begun."""
        for copy, (_, _, root, number, reseeds) in zip(copies, games, strict=True):
            self[copy] = game_seeds(root, copy, number + 1) if reseeds else repeat(None)

    def forget(self, copies: Sequence[int]) -> None:
        """Leave the next game of these copies, which are new or cleared, to the caller."""
        for copy in copies:
            self.pop(copy, None)
