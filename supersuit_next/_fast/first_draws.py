"""The first draws of `numpy.random.default_rng(seed)`, for many seeds at once.

Making one generator takes ten microseconds, which is more than all the rest of a batched reset.
So this computes what the generators would draw, by the algorithms of `SeedSequence` and `PCG64`.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645  # of PCG64's state, at each draw
_LOW_HALF, _HALF = np.uint64(2**32 - 1), np.uint64(32)
_POOL = 4  # words
_SHIFT = np.uint32(16)
_KEPT, _ADDED = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)  # multipliers that mix two words


def _powers(first: int, factor: int, count: int) -> NDArray[np.uint32]:
    return np.array([[first * factor**power % 2**32] for power in range(count + 1)], np.uint32)


_POOL_KEYS = _powers(0x43B0D7E5, 0x931E8875, _POOL * _POOL)
_OUTPUT_KEYS = _powers(0x8B51F9DD, 0x58F38DED, 2 * _POOL)


def first_draws(
    seeds: Sequence[int], choices: int, num_integers: int, num_floats: int
) -> tuple[NDArray[np.uint64], NDArray[np.float64]] | None:
    """What each seed's generator gives for `integers(choices)` and then `random()`, so many times.

    Both arrays have a column for each seed. None means that real generators must do it: a seed is
    2**32 or more, or an integer might be drawn again, which happens about once in a billion.
    """
    if max(seeds) >= 2**32 or (num_integers and choices == 1):  # which NumPy does not draw for
        return None
    used = (num_integers + 1) // 2  # an integer takes half of an output
    outputs = _outputs(_hash(seeds), used + num_floats)
    halves = np.stack([outputs[:used] & _LOW_HALF, outputs[:used] >> _HALF], axis=1)
    scaled = halves.reshape(-1, len(seeds))[:num_integers] * np.uint64(choices)
    if ((scaled & _LOW_HALF) < choices).any():
        return None
    return scaled >> _HALF, (outputs[used:] >> np.uint64(11)) * 2.0**-53


def _outputs(hashed: NDArray[np.uint32], count: int) -> NDArray[np.uint64]:
    """The first `count` outputs of PCG64, for each column of hashed words."""
    digits = np.concatenate([hashed & 0xFFFF, hashed >> _SHIFT, np.ones_like(hashed[:1])])
    # Each sum is below 2**53, so floats hold it exactly.
    first, second, third, fourth = (_state_table(count) @ digits.astype(float)).astype(np.uint64)
    second += first >> _HALF
    low = first & _LOW_HALF | second << _HALF
    high = third + (second >> _HALF) + (fourth << _HALF)
    folded, turn = high ^ low, high >> np.uint64(58)
    outputs: NDArray[np.uint64] = folded >> turn | folded << (-turn & np.uint64(63))
    return outputs


@cache
def _state_table(count: int) -> NDArray[np.float64]:
    """What each 16-bit digit of the hash adds to PCG64's 128-bit state, at each of its outputs.

    The state is linear in the two numbers that the hash gives: its start and its increment. The
    axes are the state's four 32-bit words, the outputs, and the digits followed by a constant 1.
    """
    places = [place + half for half in (0, 16) for place in (64, 96, 0, 32) * 2]
    is_start = ([True] * 4 + [False] * 4) * 2
    table = np.zeros((4, count, len(places) + 1))
    start, increment = _MULTIPLIER, _MULTIPLIER + 1  # their factors once the generator is seeded
    for output in range(count):
        start, increment = start * _MULTIPLIER % 2**128, (increment * _MULTIPLIER + 1) % 2**128
        # The increment is twice its number, plus 1.
        terms = [
            (start if s else 2 * increment) << p for s, p in zip(is_start, places, strict=True)
        ]
        for word in range(4):
            table[word, output] = [term >> 32 * word & 0xFFFFFFFF for term in [*terms, increment]]
    return table


def _hash(seeds: Sequence[int]) -> NDArray[np.uint32]:
    """`SeedSequence(seed).generate_state(8)`, as a column for each seed."""
    pool = np.zeros((_POOL, len(seeds)), np.uint32)
    pool[0] = seeds
    pool = _scramble(pool, _POOL_KEYS[: _POOL + 1])
    for source in range(_POOL):
        others = [word for word in range(_POOL) if word != source]
        first_key = _POOL + source * len(others)
        added = _scramble(pool[source], _POOL_KEYS[first_key : first_key + _POOL])
        mixed = _KEPT * pool[others] - _ADDED * added
        pool[others] = mixed ^ mixed >> _SHIFT
    return _scramble(np.concatenate([pool, pool]), _OUTPUT_KEYS)


def _scramble(words: NDArray[np.uint32], keys: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Hash row `i` of the words with keys `i` and `i + 1`."""
    scrambled: NDArray[np.uint32] = (words ^ keys[:-1]) * keys[1:]
    return scrambled ^ scrambled >> _SHIFT
