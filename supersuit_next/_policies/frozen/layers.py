"""Reading a stack of wrappers and adapters, to see what it does to observations and actions."""

import copy
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import singledispatch
from typing import Any, TypeVar

from gymnasium import vector
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as stock

from supersuit_next._core.arguments import brief, choose
from supersuit_next._core.errors import VecEnvError, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Unification
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.stacks import is_users, unadapted
from supersuit_next._policies.frozen.stages import Preprocessing
from supersuit_next._policies.networks import is_algorithm
from supersuit_next._policies.players import Seats
from supersuit_next._preprocess.stages import Join, Normalize, Stack, Stage, Transpose

_HARMLESS: set[type] = {
    *(stock.NormalizeReward, stock.RecordEpisodeStatistics, stock.DictInfoToList),
    *(stock.RecordVideo, stock.HumanRendering),
}
_Class = TypeVar("_Class", bound=type)
_IF_HARMLESS = (
    "If its own code changes neither observations nor actions, set adds_preprocessing = False on "
    "it or on its class"
)
# The ways in which a subclass of our wrappers can reach actions, or a game's first observations.
_REACHING = ("_after_reset", "reset", "step", "step_async", "step_wait", "send", "recv")
# An attribute of a model: the names of the wrappers that preprocessed in its last `learn`. SB3
# saves it with the rest, as plain JSON.
TRAINED_UNDER = "supersuit_next_trained_under"
_CURES = {"NormalizeObservation": "Train with sn.wrappers.NormalizeObservation in its place"}


class _Effect(Enum):
    """What a wrapper does to observations and actions."""

    NONE = auto()
    CARRIED = auto()  # a FrozenPolicy can do the same, with `Stage`s
    OTHER = auto()  # it changes them in a way that a FrozenPolicy cannot
    UNKNOWN = auto()  # it keeps the spaces, but we do not know its code


def no_preprocessing(kind: _Class) -> _Class:
    """Marks a wrapper of ours that changes neither observations nor actions, but no subclass."""
    _HARMLESS.add(kind)
    return kind


@singledispatch
def origin_of(envs: object) -> tuple[Unification, list[str]] | None:
    """For a bare vector env of ours: what `pad` and `agent_id` do in it, and its teams' names."""
    return None


@singledispatch
def team_layer(layer: object, team: str) -> Any:
    """The wrapper for this team, if the layer holds one for each team. Otherwise the layer."""
    return layer


@singledispatch
def stages_of(layer: Any, team: str) -> list[Stage]:
    """A snapshot of what a wrapper does to a team's observations.

    Our own wrappers that preprocess register their versions. This default reads SB3's.
    """
    tree = SpaceTree(copy.deepcopy(layer.venv.observation_space))

    def by_leaf(whole: Any) -> list[Any]:
        return [whole.get(leaf.path[0]) if tree.nested else whole for leaf in tree.leaves]

    if hasattr(type(layer), "transpose_observations"):
        images = dict.fromkeys(layer.image_space_keys, True) if tree.nested else True
        return [Transpose(tree, [*map(bool, by_leaf(images))])]
    if stacker := vars(layer).get("stacked_obs"):
        stackers = by_leaf(stacker.sub_stacked_observations if tree.nested else stacker)
        stacked = SpaceTree(batch_space(tree.space, stacker.n_stack))
        return [
            Stack(tree, stacker.n_stack, [0] * len(stackers)),
            Join(stacked, [each.channels_first for each in stackers]),
        ]
    return [Normalize(tree, by_leaf(layer.obs_rms), layer.epsilon, layer.clip_obs).snapshot()]


def recall_training(model: Any, envs: Any, team: str) -> None:
    """Mark the wrappers whose class changed the model's observations, even if they are new.

    One of a user's own counts as harmless until it is seen to change some, which takes a step.
    """
    names = vars(model).get(TRAINED_UNDER, ()) if is_algorithm(model) else ()
    for layer in _layers(envs, team) if names else ():
        if type(layer).__name__ in names and "_keeps_observations" in vars(layer):
            layer._keeps_observations = False


def read(envs: Any, team: str | None, policy: Any) -> Preprocessing:
    """A snapshot of the preprocessing in `envs`. Raises if a wrapper's cannot be copied."""
    if (found := origin_of(base := base_of(envs))) is None:
        raise VecEnvTypeError(
            f"Expected envs to be a vector env of this library, bare or wrapped, got {brief(base)}."
            " Make one with make_vec, make_teams or make_turn_based, and wrap it as in training."
        )
    unification, names = found
    if len(names) > 1:
        team = choose("team", team, names)
    elif team not in (None, names[0]):
        raise VecEnvValueError(f"envs has no rows of a team {team!r}. Leave out team=.")
    team = team or names[0]
    recall_training(policy, envs, team)
    stages = []
    for layer in _changing(envs, team):
        require_carried(layer)
        stages += stages_of(layer, team)
    if missing := _missing(policy, envs, team):
        raise VecEnvValueError(
            f"The model was trained under {' and '.join(missing)}, which envs lacks, so the "
            "FrozenPolicy would play without that. Pass model.get_env() as envs. If that step is "
            "now done elsewhere, pass the model as it is loaded from its file, with no env."
        )
    return Preprocessing(unification, team, stages)


def require_carried(layer: Any) -> None:
    """Raise unless a policy can take along what this wrapper does to observations and actions."""
    name, effect = type(layer).__name__, _effect(layer)
    if effect is _Effect.OTHER:
        cure = "Do that in the env's factory, or in the policy and pass the env under it"
        raise VecEnvTypeError(
            f"A policy cannot carry what {type(layer).__module__}.{name} does to observations or "
            f"actions. {_CURES.get(name, cure)}."
        )
    if _is_unknown(layer, effect):
        raise VecEnvTypeError(
            f"A policy cannot tell what {name} does, and would play without it. {_IF_HARMLESS}. "
            "Otherwise move the change into the env's factory, or into the policy."
        )


def require_raw(seats: Seats) -> None:
    """Refuse seats whose rows come through wrappers that preprocess them."""
    cure = "Evaluate on the vector env under the wrappers, such as envs.unwrapped"
    for layer in reversed(_changing(seats.shown_by, seats.team.name)):
        name = type(layer).__name__
        if _effect(layer) is not _Effect.UNKNOWN:
            raise VecEnvValueError(
                f"A FrozenPolicy does its own preprocessing, but as {seats.name} it would play "
                f"through {name} too. {cure}, or evaluate the bare frozen.policy."
            )
        raise VecEnvValueError(
            f"A FrozenPolicy takes raw observations, but as {seats.name} it would play through "
            f"{name}, which may change them. {cure}. {_IF_HARMLESS}."
        )


def is_carried(layer: Any) -> bool:
    """Whether `stages_of` knows the wrapper."""
    return _effect(layer) is _Effect.CARRIED


def base_of(envs: Any) -> Any:
    """What is under all the wrappers and adapters."""
    *_, base = _layers(envs, "")
    return base


def names_in(envs: Any, team: str) -> list[str]:
    """The name of the class of each layer, whatever it does."""
    return [type(layer).__name__ for layer in _layers(envs, team)]


def preprocessors(envs: Any, team: str) -> list[Any]:
    """The wrappers that an SB3 model needs to get what `envs` gives, innermost first."""
    found = _changing(envs, team)
    if found and _sb3() and type(found[-1]) is _sb3().VecTransposeImage:
        found.pop()  # `predict` does that itself
    return found


def _changing(envs: Any, team: str) -> list[Any]:
    """The wrappers that change observations or actions, or may, innermost first."""
    *wrappers, _ = _layers(envs, team)
    effects = ((layer, _effect(layer)) for layer in reversed(wrappers))
    return [
        layer
        for layer, effect in effects
        if effect in (_Effect.CARRIED, _Effect.OTHER) or _is_unknown(layer, effect)
    ]


def _missing(model: Any, envs: Any, team: str) -> list[str]:
    """The wrappers that are known to preprocess in a model's own env, and are not in `envs`."""
    present, names = {type(layer) for layer in _changing(envs, team)}, []
    with suppress(VecEnvError):  # we cannot see under an adapter that overrides `step`
        for layer in preprocessors(model.get_env() if is_algorithm(model) else None, ""):
            if type(layer) not in present and _effect(layer) is not _Effect.UNKNOWN:
                names.append(type(layer).__name__)
    return names


def _sb3() -> Any:
    return sys.modules.get("stable_baselines3.common.vec_env")  # not imported: no such wrappers


def _layers(envs: Any, team: str) -> Iterator[Any]:
    """The wrappers of either kind from the outside in, without adapters, and then what is left.

    With the name of a `team`, a `TeamsWrapper` is replaced by that team's own wrapper.
    """
    envs = unadapted(envs)
    yield team_layer(envs, team) if team else envs
    if (inner := _inner(envs)) is not None:
        yield from _layers(inner, team)


def _inner(layer: Any) -> Any:
    if isinstance(layer, vector.VectorWrapper):
        return layer.env
    return layer.venv if (sb3 := _sb3()) and isinstance(layer, sb3.VecEnvWrapper) else None


def _effect(layer: Any) -> _Effect:
    kind, sb3 = type(layer), _sb3()
    if stages_of.dispatch(kind) is not stages_of.dispatch(object):
        return _Effect.CARRIED
    if isinstance(layer, vector.VectorObservationWrapper | vector.VectorActionWrapper):
        return _Effect.OTHER
    if isinstance(layer, vector.VectorWrapper):
        harmless = kind in _HARMLESS or isinstance(layer, vector.VectorRewardWrapper)
        if _is_subclass(layer) and vars(layer).get("_keeps_observations"):
            harmless |= not any(is_users(layer, name) for name in _REACHING)
        names = ("single_observation_space", "single_action_space")
    elif isinstance(layer, sb3.VecNormalize | sb3.VecTransposeImage):
        if layer.norm_obs if isinstance(layer, sb3.VecNormalize) else not layer.skip:
            return _Effect.CARRIED
        return _Effect.UNKNOWN if _is_subclass(layer) else _Effect.NONE
    elif isinstance(layer, sb3.VecFrameStack):
        return _Effect.CARRIED
    else:
        harmless = kind in (sb3.VecMonitor, sb3.VecCheckNan, sb3.VecVideoRecorder)
        harmless |= kind.__module__.startswith("supersuit.")  # its adapter for SB3
        names = ("observation_space", "action_space")
    if harmless:
        return _Effect.NONE
    same = all(getattr(layer, name) == getattr(_inner(layer), name) for name in names)
    return _Effect.UNKNOWN if same else _Effect.OTHER


def _is_unknown(layer: Any, effect: _Effect) -> bool:
    """Whether the wrapper has code that we do not know, and that the user has not vouched for."""
    unknown = effect is _Effect.UNKNOWN or (effect is _Effect.CARRIED and _is_subclass(layer))
    # Not by `getattr`, because an SB3 wrapper would answer for the one under it.
    return unknown and inspect.getattr_static(layer, "adds_preprocessing", True)


def _is_subclass(layer: Any) -> bool:
    return not f"{type(layer).__module__}.".startswith(("supersuit_next.", "stable_baselines3."))
