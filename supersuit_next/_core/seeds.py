"""One seed becomes a seed per copy, per episode and per restart."""

import hashlib
import random
import secrets
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.errors import VecEnvValueError

_HALF = 2**30  # derived seeds fill one half of the range below 2**31
_STRIDE = 663_608_943  # odd, and _HALF over the golden ratio: its multiples spread most evenly
# SplitMix64's constants are arrays with no axes, which NumPy combines more quickly than ints.
_constant = partial(np.array, dtype=np.uint64)
_GOLDEN = _constant(0x9E3779B97F4A7C15)  # as `_STRIDE`, for 2**64
_ROUNDS = [[*map(_constant, each)] for each in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))]
_ONE, _LAST_SHIFT = _constant(1), _constant(31)
# Copying a hasher is quicker than making one.
_HASHER, _HIGH, _LOW = (hashlib.blake2b(x, digest_size=4) for x in (b"", b"('high', ", b"('low', "))
_from_bytes = int.from_bytes


def derive(seed: int, index: int) -> int:
    """Seed number `index` of the family that `seed` starts: `seed` itself, then ints below 2**31.

    A family never repeats a seed. Hashing would let nearby families collide by chance, so members
    are placed far apart and then shuffled one to one: with up to 1,024 members each, the families
    of the seeds 0 to 400,000 have no seed in common.
    """
    if index == 0:
        return seed
    high, low = divmod(seed, _HALF)
    value = (low + index * _STRIDE + (mix(high) if high else 0)) % _HALF
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        value = (value ^ value >> 15) * multiplier % _HALF
    value ^= value >> 15
    return value if high == 1 else value + _HALF  # the half that `seed` is not in


def mix(*parts: int | str) -> int:
    """A seed below 2**31 that depends on all of `parts` and nothing else."""
    return _hashed(repr(parts).encode())


def _hashed(text: bytes) -> int:
    hasher = _HASHER.copy()
    hasher.update(text)
    return _from_bytes(hasher.digest(), "little") >> 1


def game_seeds(root: int, copy: int, number: int) -> Iterator[int]:
    """`mix(root, copy, number)` for this number and each one after it, about twice as quickly.

    A copy's games are numbered from its last seeded reset, whose seed is the `root`. Saved states
    go on with these seeds, so they must never change.
    """
    text = b"(%d, %d, %%d)" % (root, copy)
    while True:
        yield _hashed(text % number)
        number += 1


def policy_seed(game: tuple[int, int]) -> int:
    """A seed below 2**62 for the policies that play a game, from its seed and its number.

    Its halves are `mix("high", *game)` and `mix("low", *game)`.
    """
    high, low, text = _HIGH.copy(), _LOW.copy(), b"%d, %d)" % game
    high.update(text)
    low.update(text)
    upper = _from_bytes(high.digest(), "little") >> 1
    return upper << 31 | _from_bytes(low.digest(), "little") >> 1


def mix_arrays(seeds: NDArray[np.uint64], parts: NDArray[Any] | int) -> NDArray[np.uint64]:
    """`mix` for arrays: output number `parts` of the SplitMix64 generator that each seed starts."""
    value: NDArray[np.uint64] = seeds + (np.array(parts, np.uint64, ndmin=1) + _ONE) * _GOLDEN
    for shift, multiplier in _ROUNDS:
        value ^= value >> shift
        value *= multiplier
    value ^= value >> _LAST_SHIFT
    return value


def uniform(seeds: NDArray[np.uint64]) -> NDArray[np.float64]:
    """For each result of `mix_arrays`, a number from 0 up to but not including 1."""
    return (seeds >> 11).astype(np.float64) * 2.0**-53


def entropy() -> int:
    """A seed from the operating system, which leaves the caller's generators untouched."""
    return secrets.randbits(31)


def per_copy(seed: Any, num_copies: int) -> list[int | None]:
    """Read the `seed` argument of `reset`: an int, or one int or None per copy."""
    if not (isinstance(seed, list | tuple | range) or np.ndim(seed) == 1):
        root = count("the seed", seed, least=0)
        return [derive(root, copy) for copy in range(num_copies)]
    if len(seed) != num_copies:
        raise VecEnvValueError(
            f"Expected one seed per copy ({num_copies}), not per row, but got {len(seed)}. "
            "Pass that many, or a single int."
        )
    return [None if each is None else count("each seed", each, least=0) for each in seed]


def seed_globals(seed: int, copy: int) -> None:
    """Seed a worker's `random` and `numpy.random`, apart from its envs and from other workers."""
    random.seed(mix("random", seed, copy))
    np.random.seed(mix("numpy", seed, copy))


def seed_array(seeds: Sequence[int]) -> NDArray[Any]:
    """The seeds, exactly: as int64 if that holds them all, else as uint64, else as Python ints."""
    most = max(seeds)
    return np.array(seeds, np.int64 if most < 2**63 else np.uint64 if most < 2**64 else object)
