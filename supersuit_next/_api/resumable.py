"""`state_dict` and `load_state_dict`, for a vector env and all that goes around one."""

from typing import Any, Literal

from supersuit_next._util.arguments import choose
from supersuit_next._util.states import State, pack, require_same, unpack

_KIND = "supersuit_next state"


class Resumable:
    """What can be saved in mid-game, if the vector env was made with `resumable=True`."""

    __slots__ = ()

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here in another process, on any backend.

        Call it between steps, on the outermost wrapper, view or adapter. It changes no later
        result. The dict holds only strings, an int and bytes, so `pickle` and `torch.save` can
        store it, and `torch.load(weights_only=True)` can read it.
        """
        return pack(_KIND, {"identity": self._identity(), "state": self._state()})

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> Any:
        """Go on from a `state_dict`, in place of `reset`, and return what `reset` does.

        Each game under way is played again from its seed and its actions, and checked against what
        was saved. An env that has `get_state()` and `set_state(state)` is asked instead.

        Args:
            state: From a vector env that was made and wrapped in the same way.
            on_mismatch: What to do about a game that does not replay. `"truncate"` ends it at the
                next step, as a restart does.

        Raises:
            ValueError: The state is damaged, too new, or another env's, and nothing has changed.
                Or a game does not replay, and the copies need another load or a `reset`.
        """
        truncate = choose("on_mismatch", on_mismatch, ("raise", "truncate")) == "truncate"
        saved = unpack(_KIND, state, "state_dict")
        require_same(saved["identity"], self._identity())
        return self._load(saved["state"], truncate=truncate)

    def _identity(self) -> State:
        """What must be equal where a state is saved and loaded, under names fit for an error."""
        raise NotImplementedError

    def _state(self) -> State:
        """Plain data, which need not be copies."""
        raise NotImplementedError

    def _load(self, state: State, *, truncate: bool) -> Any:
        """Load what is inside first, since only that can fail, and return what `reset` does."""
        raise NotImplementedError
