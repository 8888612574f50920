"""What an SB3 model learned under, read from its env, and how much of that a seat lacks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from gymnasium.utils.env_checker import data_equivalence

from supersuit_next._core.errors import VecEnvError, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Unification
from supersuit_next._policies.frozen import layers
from supersuit_next._policies.frozen.stages import Preprocessing
from supersuit_next._policies.frozen.translation import Training
from supersuit_next._policies.networks import is_instance
from supersuit_next._policies.players import Seats
from supersuit_next._preprocess.stages import Stage

_EVALUATE_BARE = (
    "Evaluate on the vector env under the wrappers, such as envs.unwrapped, where the model gets "
    "its own preprocessing"
)


class Lacking(NamedTuple):
    """What must be done to a seat's observations for a model.

    Attributes:
        rows: What its rows were in training, if `pad` or `agent_id` may have made them differ.
        layers: The wrappers of its env that the seat lacks, innermost first.
        team: The team that it learned in.
    """

    rows: Training | None
    layers: list[Any]
    team: str = ""

    def stages(self) -> list[Stage]:
        """A snapshot of what those wrappers do now."""
        return [stage for layer in self.layers for stage in layers.stages_of(layer, self.team)]


def note_wrappers(model: Any) -> None:
    """Leave the names of its env's preprocessing on the model, for when it is loaded without."""
    with suppress(VecEnvError):  # we cannot see under an adapter that overrides `step`
        vars(model)[layers.TRAINED_UNDER] = _names(layers.preprocessors(model.get_env(), ""))


def preprocessing_of(model: Any, name: str) -> Preprocessing | None:
    """A snapshot of the preprocessing in a model's env, or None if it needs none."""
    envs = model.get_env()
    with _reading_env_of(name):
        layers.recall_training(model, envs, "")
        (unification, team), learned = _origin(envs), layers.preprocessors(envs, "")
        for layer in learned:
            layers.require_carried(layer)
    _require_nothing_lost(model, layers.names_in(envs, ""), name)
    if not (learned or unification.pad or unification.agent_id):
        return None
    return Preprocessing(unification, team, Lacking(None, learned, team).stages())


def lacking(model: Any, seats: Seats) -> Lacking:
    """What the model's env does and these seats do not. Raises if we cannot do it for them.

    The wrappers that `evaluate` was given stand for the innermost of the model's own.
    """
    layers.recall_training(model, seats.shown_by, seats.team.name)
    shown = layers.preprocessors(seats.shown_by, seats.team.name)
    if (envs := model.get_env()) is None:
        _require_nothing_lost(model, _names(shown), seats.name)
        return Lacking(None, [])
    with _reading_env_of(seats.name):
        layers.recall_training(model, envs, "")
        (unification, team), learned = _origin(envs), layers.preprocessors(envs, "")
        missing, extra = _compare(learned, team, shown, seats)
        for layer in missing:
            layers.require_carried(layer)
    _require_nothing_lost(model, layers.names_in(envs, "") + _names(shown), seats.name)
    here, is_ours = seats.unification, layers.origin_of(layers.base_of(envs)) is not None
    options, options_here = ((each.pad, each.agent_id) for each in (unification, here))
    differs = is_ours and options != options_here
    # Wrappers that training lacked are the caller's wish, unless they would spoil what it had.
    if (shown and differs) or (extra and (missing or any(map(layers.is_carried, extra)))):
        raise VecEnvValueError(
            f"The model was trained under {_outline(unification, learned)}, but as {seats.name} "
            f"it would play under {_outline(here, shown)}. {_EVALUATE_BARE}."
        )
    translates = is_ours and not shown and any(options + options_here)
    return Lacking(Training(unification, team) if translates else None, missing, team)


def _compare(
    learned: list[Any], team: str, shown: list[Any], seats: Seats
) -> tuple[list[Any], list[Any]]:
    """The wrappers of training that are not shown, and those shown that were not in training."""
    missing, extra = list(learned), []
    for layer in shown:
        if not missing or type(layer) is not type(missing[0]):
            extra.append(layer)
            continue
        numbers = _numbers(missing.pop(0), team), _numbers(layer, seats.team.name)
        if not data_equivalence(*numbers, exact=True):
            raise VecEnvValueError(
                f"As {seats.name}, the model would play under a {type(layer).__name__} with other "
                f"statistics or settings than the one that it was trained under. {_EVALUATE_BARE}."
            )
    return missing, extra


def _numbers(layer: Any, team: str) -> list[Any]:
    """The settings and statistics of a wrapper's stages, without their spaces."""
    stages = layers.stages_of(layer, team) if layers.is_carried(layer) else []
    return [stage[1:] for stage in stages]


@contextmanager
def _reading_env_of(name: str) -> Iterator[None]:
    try:
        yield
    except VecEnvTypeError as error:
        error.add_note(f"This is about the env that {name} was trained on.")
        raise


def _require_nothing_lost(model: Any, present: list[str], name: str) -> None:
    """Refuse a model that last learned under a kind of wrapper that is no longer `present`."""
    learned = vars(model).get(layers.TRAINED_UNDER)
    if learned is None and not present:
        # An on-policy model keeps an original observation only under `VecNormalize`.
        on_policy = "stable_baselines3.common.on_policy_algorithm", "OnPolicyAlgorithm"
        if is_instance(model, *on_policy) and model._last_original_obs is not None:
            learned = ["VecNormalize"]
    if lost := [each for each in learned or () if each not in present]:
        env = "env=VecNormalize.load(...)" if "VecNormalize" in lost else "an env that has it"
        raise VecEnvValueError(
            f"The model was trained under {' and '.join(lost)}, but now has no env with that, so "
            f"as {name} it would play without it. Load it with {env}, or pass "
            "FrozenPolicy.load(path, model). To play on the observations as they come, pass "
            "model.policy."
        )


def _names(wrappers: list[Any]) -> list[str]:
    return [type(each).__name__ for each in wrappers]


def _origin(envs: Any) -> tuple[Unification, str]:
    """What `pad` and `agent_id` did, and the team. Another library's env counts as one agent's."""
    base = layers.base_of(envs)
    if found := layers.origin_of(base):
        return found[0], found[1][0]
    seen, actions = (
        getattr(base, f"single_{name}", None) or getattr(base, name)
        for name in ("observation_space", "action_space")
    )
    return Unification({"agent": seen}, {"agent": actions}, {"": ("agent",)}, False, False), ""


def _outline(unification: Unification, wrappers: list[Any]) -> str:
    options = [f"{name}=True" for name in ("pad", "agent_id") if getattr(unification, name)]
    return " and ".join(options + _names(wrappers)) or "no preprocessing"
