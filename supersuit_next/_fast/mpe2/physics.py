"""Discs on a plane, with thrust, soft contacts, drag and speed limits."""

from typing import Any

import numpy as np

from supersuit_next._fast.mpe2.reading import Floats, Ints, number, numbers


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
    for term in terms[1:]:
        result = result + term
    return result


def all_but(members: Ints, excluded: Ints) -> Ints:
    """Return a row for each of `excluded`, which lists the other `members` in order."""
    rows = [members[members != one] for one in excluded]
    return np.array(rows, np.intp).reshape(len(excluded), max(len(members) - 1, 0))


class Physics:
    """The laws of one world, in which only `world.agents[movers]` move."""

    def __init__(self, world: Any, movers: slice) -> None:
        moving = world.agents[movers]
        self._movers = slice(*movers.indices(len(world.agents)))
        self._dt = number(world, "dt")
        self._retained = 1 - number(world, "damping")
        self._stiffness = number(world, "contact_force")
        self._margin = number(world, "contact_margin")
        self._mass = numbers(moving, "initial_mass")[:, None]
        self._max_speed = numbers(moving, "max_speed", np.inf)
        self._is_limited = bool((self._max_speed < np.inf).any())

        size = numbers(world.entities, "size")
        # The distance (agents, entities, 1) below which two discs overlap.
        self.reach = size[: len(world.agents), None] + size
        solid = np.flatnonzero([bool(entity.collide) for entity in world.entities])
        self._pushed = solid[(self._movers.start <= solid) & (solid < self._movers.stop)]
        self._partners = all_but(solid, self._pushed).T
        self._contact_reach = self.reach[self._pushed, self._partners]
        everyone = len(self._pushed) == len(moving)
        self._pushed_rows = slice(None) if everyone else self._pushed - self._movers.start

    def advance(self, pos: Floats, vel: Floats, thrust: Floats) -> None:
        """Move `pos` and `vel` `(entities, 2, copies)` on by one step under the movers' thrust."""
        force = thrust + 0.0  # A copy, with no negative zeros to leak into a velocity.
        if self._partners.size:
            pushed = force[self._pushed_rows]
            for push in self._contact_forces(pos):
                pushed += push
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
        return pos.take(self._pushed, 0) - pos.take(self._partners, 0)

    def _contact_forces(self, pos: Floats) -> Floats:
        # Far pairs cannot be skipped: their tiny forces set the sign of a resting agent's zeros.
        apart = self._separations(pos)
        distance = length(apart)
        depth = np.logaddexp(0.0, (self._contact_reach - distance) / self._margin) * self._margin
        forces: Floats = self._stiffness * apart / distance[:, :, None] * depth[:, :, None]
        return forces
