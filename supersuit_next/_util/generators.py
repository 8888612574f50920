"""NumPy generators for many seeds at once.

`default_rng(seed)` takes ten microseconds, nearly all of it to hash the seed, and that is more than
the rest of a batched reset. So this hashes all the seeds together, by the algorithm of
`SeedSequence`, which NumPy promises never to change.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray

_FEWEST = 8  # seeds for which hashing them together is quicker
_POOL = 4  # words
_SHIFT = np.uint32(16)
_KEPT, _ADDED = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)  # multipliers that mix two words


def _powers(first: int, factor: int, count: int) -> NDArray[np.uint32]:
    return np.array([[first * factor**power % 2**32] for power in range(count + 1)], np.uint32)


_POOL_KEYS = _powers(0x43B0D7E5, 0x931E8875, _POOL * _POOL)
_OUTPUT_KEYS = _powers(0x8B51F9DD, 0x58F38DED, 2 * _POOL)


def generators(seeds: Sequence[Any]) -> list[Generator]:
    """What `numpy.random.default_rng` gives for each seed, which is an int or None."""
    if len(seeds) < _FEWEST or None in seeds or max(seeds) >= 2**32:
        return [np.random.default_rng(seed) for seed in seeds]
    hashed: Any = map(_HashedSeed, seeds, _hash(seeds))
    return [*map(Generator, map(PCG64, hashed))]


def _hash(seeds: Sequence[int]) -> NDArray[np.uint64]:
    """For each seed, `SeedSequence(seed).generate_state(4, np.uint64)`."""
    pool = np.zeros((_POOL, len(seeds)), np.uint32)
    pool[0] = seeds
    pool = _scramble(pool, _POOL_KEYS[: _POOL + 1])
    for source in range(_POOL):
        others = [word for word in range(_POOL) if word != source]
        first_key = _POOL + source * len(others)
        added = _scramble(pool[source], _POOL_KEYS[first_key : first_key + _POOL])
        mixed = _KEPT * pool[others] - _ADDED * added
        pool[others] = mixed ^ mixed >> _SHIFT
    words = _scramble(np.concatenate([pool, pool]), _OUTPUT_KEYS)
    return np.ascontiguousarray(words.T, "<u4").view("<u8").astype(np.uint64, copy=False)


def _scramble(words: NDArray[np.uint32], keys: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Hash row `i` of the words with keys `i` and `i + 1`."""
    scrambled: NDArray[np.uint32] = (words ^ keys[:-1]) * keys[1:]
    return scrambled ^ scrambled >> _SHIFT


class _HashedSeed(ISpawnableSeedSequence):
    """Acts as `SeedSequence(seed)`, and already knows the four words that `PCG64` asks for."""

    def __init__(self, seed: int, words: NDArray[np.uint64]) -> None:
        self.entropy = seed
        self._words = words

    @cached_property
    def _real(self) -> SeedSequence:
        return SeedSequence(self.entropy)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        if n_words == _POOL and dtype is np.uint64:
            return self._words
        return self._real.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        return self._real.spawn(n_children)

    def __reduce__(self) -> Any:
        return self._real.__reduce__()
