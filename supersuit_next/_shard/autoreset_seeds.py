"""The seeds of autoresets, which a shard derives itself so that they need no round trip."""

from collections.abc import Sequence

from supersuit_next._core.seeds import game_seed
from supersuit_next._shard.commands import NewGame


class AutoresetSeeds:
    """Counts each copy's games from the last one that the caller began."""

    def __init__(self) -> None:
        # By copy: the arguments of `game_seed` for its current game, which are the root seed, the
        # copy and the game's number. It is None for a copy whose autoresets get no seed.
        self._games: dict[int, tuple[int, int, int] | None] = {}

    def begin(self, copies: Sequence[int], games: Sequence[NewGame]) -> None:
        """Count on from these games, which the caller has begun."""
        for copy, game in zip(copies, games, strict=True):
            self._games[copy] = (game.root, copy, game.number) if game.reseeds else None

    def forget(self, copies: Sequence[int]) -> None:
        """Leave the next game of these copies, which are new or cleared, to the caller."""
        for copy in copies:
            self._games.pop(copy, None)

    def advance(self, copies: Sequence[int]) -> dict[int, int | None]:
        """Count another game in each copy, and return its seed. Forgotten copies are left out."""
        seeds: dict[int, int | None] = {}
        for copy in filter(self._games.__contains__, copies):
            seeds[copy] = None
            if game := self._games[copy]:
                self._games[copy] = game = (game[0], copy, game[2] + 1)
                seeds[copy] = game_seed(game)
        return seeds
