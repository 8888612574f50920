"""Do once a step the work that some envs' `observe` repeats for each agent.

The env's own `observe` still makes every observation. It runs on a throwaway twin of the env, in
which the shared part is ready. This leans on the envs' insides, so only verified ones get it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Observer = Callable[[Any], Any]
"""Takes a raw env, and returns what to call `observe` on until the env next changes."""


def itself(raw: Any) -> Any:
    """Share nothing."""
    return raw


def pistonball(raw: Any) -> Any:
    """Repack the screen once, rather than in each piston's crop."""
    return _twin(raw, screen=_packed(raw.screen))


def cooperative_pong(raw: Any) -> Any:
    """Repack the screen once, rather than for each paddle."""
    return _twin(raw, env=_twin(raw.env, screen=_packed(raw.env.screen)))


def knights_archers_zombies(raw: Any) -> Any:
    """Gather the state, or draw the screen, once."""
    if raw.vector_state:
        # `observe` writes to the array that it gets, so each call needs a copy.
        return _twin(raw, get_vector_state=raw.get_vector_state().copy)
    if raw.render_mode != "human":  # There, `step` has drawn it.
        raw.draw()
    return _twin(raw, draw=lambda: None)


def _twin(original: Any, **changes: Any) -> Any:
    # Not copy.copy, which runs an EzPickle env's constructor again.
    twin = object.__new__(type(original))
    twin.__dict__ = {**vars(original), **changes}
    return twin


def _packed(screen: Any) -> Any:
    """Return the picture as tight RGB rows, which NumPy copies whole rather than byte by byte."""
    import pygame

    if screen.get_locked() or screen.get_flags() & (pygame.SRCALPHA | pygame.SRCCOLORKEY):
        return screen  # A blit would fail, or blend.
    width, height = screen.get_size()
    packed = pygame.image.frombuffer(
        np.empty(width * height * 3, np.uint8).data, (width, height), "RGB"
    )
    packed.blit(screen, (0, 0))
    return packed
