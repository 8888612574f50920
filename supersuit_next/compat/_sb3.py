"""SuperSuit's adapter for Stable-Baselines3. Importing this needs the `sb3` extra."""

from typing import Any

from numpy.typing import NDArray

from supersuit_next._api import interface
from supersuit_next.compat._shell import Shell, consecutive_seeds
from supersuit_next.compat._subclasses import warn_of_skipped
from supersuit_next.sb3 import SB3VecEnv

# SuperSuit's adapter passes these on to its vector env. Ours answers them itself.
_ANSWERED = frozenset(
    "close env_is_wrapped env_method get_attr get_images has_attr render seed set_attr".split()  # noqa: SIM905
)


class SB3VecEnvWrapper(SB3VecEnv):
    """An `SB3VecEnv` that seeds copy `i` with `s + i` and renders the first copy only.

    Attributes:
        venv: The vector env that it was given.
    """

    def __init__(self, venv: Any) -> None:
        super().__init__(venv)
        self.venv = venv
        if isinstance(venv, Shell):
            warn_of_skipped(venv, "the SB3 adapter", "an SB3 VecEnvWrapper on top", _ANSWERED)

    @property
    def unwrapped(self) -> Any:
        """As in SuperSuit, the vector env underneath."""
        return self.venv.unwrapped

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin new games, and return the observations. The infos go to `reset_infos`."""
        if seed is not None:
            self.seed(seed)
        if options is not None:
            self.set_options(options)
        return super().reset()

    def render(self, mode: str | None = None) -> NDArray[Any] | None:
        """Render the first copy, in the mode that the env was made with."""
        frame: NDArray[Any] | None = interface.frames(self._base, 0)[0]
        return frame

    def _plan_seed(self, seed: int) -> list[int]:
        return consecutive_seeds(seed, self._base.num_copies)
