"""Discs on a plane, with thrust, soft contacts, drag and speed limits."""

from typing import Any

import numpy as np

from supersuit_next._fast.mpe2.reading import Floats, Ints, number, numbers

ZERO, ONE = np.array(0.0), np.array(1.0)  # NumPy would convert a Python float at every use


def squared_length(vectors: Floats) -> Floats:
    """Return x² + y² for vectors of shape `(..., 2, copies)`."""
    squares = vectors * vectors
    return squares[..., 0, :] + squares[..., 1, :]


def length(vectors: Floats) -> Floats:
    """Return the lengths of vectors of shape `(..., 2, copies)`."""
    return np.sqrt(squared_length(vectors))


def norm(vectors: Floats) -> Floats:
    """Return lengths as `np.linalg.norm` rounds them, with the copies moved to the first axis."""
    # Like `norm`, this gives contiguous pairs to BLAS, which fuses x² + y² on some processors.
    pairs = np.ascontiguousarray(vectors.transpose(-1, *range(vectors.ndim - 1)))
    # A row times a column is `np.vecdot`, which NumPy 1 lacks.
    lengths: Floats = np.sqrt((pairs[..., None, :] @ pairs[..., None])[..., 0, 0])
    return lengths


def total(terms: Floats) -> Floats:
    """Add up along the first axis strictly in order, which `np.sum` does not promise."""
    result: Floats = terms[0]
    for index in range(1, len(terms)):
        result = result + terms[index]
    return result


def all_but(members: Ints, excluded: Ints) -> Ints:
    """Return a row for each of `excluded`, which lists the other `members` in order."""
    rows = [members[members != one] for one in excluded]
    return np.array(rows, np.intp).reshape(len(excluded), max(len(members) - 1, 0))


def _constant(values: Floats | float) -> Floats:
    """Return an array with no axes if the values are all equal. NumPy combines it most quickly."""
    array = np.asarray(values, np.float64)
    return np.array(array.flat[0]) if len(np.unique(array)) == 1 else array


class Physics:
    """The laws of one world, in which only `world.agents[movers]` move."""

    def __init__(self, world: Any, movers: slice) -> None:
        moving = world.agents[movers]
        self._movers = slice(*movers.indices(len(world.agents)))
        self._dt = _constant(number(world, "dt"))
        self._retained = _constant(1 - number(world, "damping"))
        self._stiffness = _constant(number(world, "contact_force"))
        self._margin = _constant(number(world, "contact_margin"))
        self._mass = _constant(numbers(moving, "initial_mass")[:, None])
        self._max_speed = numbers(moving, "max_speed", np.inf)
        self._is_limited = bool((self._max_speed < np.inf).any())

        size = numbers(world.entities, "size")
        # The distance (agents, entities, 1) below which two discs overlap.
        self.reach = size[: len(world.agents), None] + size
        solid = np.flatnonzero([bool(entity.collide) for entity in world.entities])
        self._pushed = solid[(self._movers.start <= solid) & (solid < self._movers.stop)]
        self._partners = all_but(solid, self._pushed).T
        self._pairs = np.stack(np.broadcast_arrays(self._pushed, self._partners))
        self._contact_reach = _constant(self.reach[self._pushed, self._partners])
        everyone = len(self._pushed) == len(moving)
        self._pushed_rows = slice(None) if everyone else self._pushed - self._movers.start

    def advance(self, pos: Floats, vel: Floats, thrust: Floats) -> None:
        """Move `pos` and `vel` `(entities, 2, copies)` on by one step under the movers' thrust."""
        force = thrust + ZERO  # A copy, with no negative zeros to leak into a velocity.
        if self._partners.size:
            pushed = force[self._pushed_rows]
            pushes = self._contact_forces(pos)
            for partner in range(len(pushes)):  # a loop over an array ends in a slow IndexError
                pushed += pushes[partner]
            force[self._pushed_rows] = pushed

        pos, vel = pos[self._movers], vel[self._movers]
        pos += vel * self._dt
        vel *= self._retained
        vel += force / self._mass * self._dt
        if self._is_limited:
            speed = length(vel)
            too_fast = speed > self._max_speed
            vel /= np.where(too_fast, speed, 1.0)[:, None]
            vel *= np.where(too_fast, self._max_speed, 1.0)[:, None]

    def is_singular(self, pos: Floats) -> bool:
        """Tell whether two solid discs share a centre, so that the force between them is NaN."""
        return not length(self._separations(pos)).all()

    def _separations(self, pos: Floats) -> Floats:
        pairs = pos.take(self._pairs, 0)
        separations: Floats = pairs[0] - pairs[1]
        return separations

    def _contact_forces(self, pos: Floats) -> Floats:
        # Far pairs cannot be skipped: their tiny forces set the sign of a resting agent's zeros.
        apart = self._separations(pos)
        distance = length(apart)
        depth = np.logaddexp(ZERO, (self._contact_reach - distance) / self._margin) * self._margin
        forces: Floats = self._stiffness * apart / distance[:, :, None] * depth[:, :, None]
        return forces
