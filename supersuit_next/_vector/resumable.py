"""`state_dict` and `load_state_dict`, for a vector env and all that goes around one."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from gymnasium import Space

from supersuit_next._core.arguments import choose
from supersuit_next._core.states import State, pack, require_same, unpack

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
        saved = {"identity": self._identity(), "state": self._state()}
        return pack(_KIND, saved | {"generators": [*map(_generators, self._layers())]})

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
        require_fit(saved["identity"], self._identity())
        result = self._load(saved["state"], truncate=truncate)
        for layer, generators in zip(self._layers(), saved.get("generators", ()), strict=False):
            _set_generators(layer, generators)  # version 1 has none
        return result

    def _layers(self) -> list[Any]:
        """The wrappers from the outside in, and then the vector env."""
        return [self]

    def _identity(self) -> State:
        """What must be equal where a state is saved and loaded, under names fit for an error."""
        raise NotImplementedError

    def _state(self) -> State:
        """Plain data, which need not be copies."""
        raise NotImplementedError

    def _load(self, state: State, *, truncate: bool) -> Any:
        """Load what is inside first, since only that can fail, and return what `reset` does."""
        raise NotImplementedError


def require_fit(saved: State, here: State) -> None:
    """Raise unless the identities are equal. A wrapper may have gained `get_state` since."""
    gained = {key: True for key in here if "get_state in wrapper" in key and here[key]}
    require_same(saved | gained, here)


def _generators(layer: Any) -> dict[str, list[Any]]:
    """The state of each generator of the layer's spaces, and of a vector env's own `np_random`.

    Spaces and generators are made on first use. Those that do not exist yet are left so.
    """
    names = [name for name, value in vars(layer).items() if isinstance(value, Space)]
    if isinstance(layer, Resumable) and "_np_random" in vars(layer):
        names.append("np_random")  # which is also that of every wrapper around it
    return {
        name: [x._np_random and x._np_random.bit_generator.state for x in _owners(layer, name)]
        for name in names
    }


def _set_generators(layer: Any, generators: dict[str, list[Any]]) -> None:
    for name, states in generators.items():
        for part, state in zip(_owners(layer, name), states, strict=False):
            if state is not None:
                part.np_random.bit_generator.state = state


def _owners(layer: Any, name: str) -> list[Any]:
    """The objects whose generators are saved under that name."""
    return [layer] if name == "np_random" else [*_parts(getattr(layer, name, None))]


def _parts(value: Any) -> Iterator[Space[Any]]:
    """A space and all the spaces inside it."""
    if isinstance(value, Space):
        yield value
        value = vars(value)
    if isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(each)
