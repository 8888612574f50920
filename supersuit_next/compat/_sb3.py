"""SuperSuit's adapter for Stable-Baselines3. Importing this needs the `sb3` extra."""

from functools import partial
from typing import Any

from numpy.typing import NDArray

from supersuit_next._core.stacks import is_users
from supersuit_next.compat._shell import Shell, consecutive_seeds
from supersuit_next.compat._subclasses import own_methods, refuse_skipped
from supersuit_next.sb3 import SB3VecEnv

# SuperSuit's adapter passes these calls on to its vector env. Ours answers them itself, unless the
# script has overridden the method on the vector env.
_ANSWERED = frozenset(
    "close env_is_wrapped env_method get_attr get_images has_attr render seed set_attr".split()  # noqa: SIM905
)


class SB3VecEnvWrapper(SB3VecEnv):
    """An `SB3VecEnv` that seeds copy `i` with `s + i` and renders the first copy only.

    Attributes:
        venv: The vector env that it was given.
    """

    def __init__(self, venv: Any) -> None:
        if isinstance(venv, Shell):
            refuse_skipped(venv, [], "the SB3 adapter")
        super().__init__(venv)
        self.venv = venv
        for name in _ANSWERED.intersection(own_methods(venv) if isinstance(venv, Shell) else ()):
            if not is_users(self, name):
                setattr(self, name, partial(_pass_on, venv, name))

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
        frame: NDArray[Any] | None = self._handle.frames(0)[0]
        return frame

    def _plan_seed(self, seed: int) -> list[int]:
        return consecutive_seeds(seed, self._base.num_copies)


def _pass_on(venv: Shell, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the vector env's own method, with the arguments that SuperSuit's adapter gives it."""
    method = getattr(venv, name)
    if name == "render":
        return method()
    if name in ("get_attr", "env_is_wrapped"):  # which get no `indices`
        first = args[0] if args else kwargs.get("attr_name", kwargs.get("wrapper_class"))
        result = method(first)
        return [result] * venv.num_envs if first == "render_mode" else result
    return method(*args, **kwargs)
