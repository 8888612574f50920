"""Every field of a state, a checkpoint and a preprocessing file. docs/formats.md has an outline.

What is saved or loaded is checked against these declarations, so a `save` method cannot change a
format by accident. To change one on purpose, raise its version in `envelope.py`, and convert the
earlier version as `version_1.py` does. A new wrapper or player only adds its own declaration.

`Any` is the user's own data, or another library's.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    NewType,
    TypeAlias,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.states import damaged

Array: TypeAlias = NDArray[Any]
Copy = NewType("Copy", int)  # the index of a copy
Identity: TypeAlias = dict[str, Any]  # what must be equal to load, under names fit for an error
Options: TypeAlias = dict[Any, Any] | None  # of a reset


class Nothing(TypedDict):
    """The state of a part that remembers nothing."""


# The games


class Episodes(TypedDict):
    seeds: list[int | None]
    earlier_seeds: list[int | None]
    roots: list[int]
    numbers: list[int]


class Batcher(TypedDict):
    began: Sequence[Copy]
    ended: Sequence[Copy]
    truncated: Sequence[Copy]
    cut_short: Sequence[Copy]
    gone: list[Array]
    acting: list[Array]
    acted: list[Array]


class Edit(TypedDict):
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any] | None  # None for a `set_attr`, whose one argument is the value
    after_reset: bool
    times: int


class EditInGame(Edit):
    step: int


class NumberedAgents(TypedDict):
    playing: list[Any]


class NamedAgents(NumberedAgents):
    agents: list[Any]
    retired: set[Any]
    waiting: list[Any]


class ParallelGame(TypedDict):
    env: Any  # from its `get_state`
    live: list[int]
    flagged: list[int]
    masks: dict[int, Any]
    together: list[Array]


class GymnasiumGame(ParallelGame):
    adapter: NamedAgents | NumberedAgents | Nothing


class TurnBasedGame(TypedDict):
    env: Any
    rows: list[Array]
    turn: Sequence[Any]
    by_agent: list[dict[int, Any]]
    together: list[Array]


class StateInGame(TypedDict):
    step: int
    state: ParallelGame | GymnasiumGame | TurnBasedGame


class Journal(TypedDict):
    starts: list[tuple[int | None, Options] | None]
    lengths: Array
    actions: list[Array]
    returns: list[Array]
    padded: Array
    running: Array
    edits_before: dict[Copy, list[Edit]]
    events: dict[Copy, list[EditInGame | StateInGame]]


class CarryOver(TypedDict):
    values: dict[str, Any]
    unchanged: list[str]


class Restarts(TypedDict):
    rebuilt: set[Copy]
    unreported: set[Copy]
    times_lost: dict[Copy, int]


class Engine(TypedDict):
    episodes: Episodes
    autoreset_options: list[Options] | None  # None if a function gives them
    rows: list[Array]
    batcher: Batcher
    last_masks: dict[int, list[dict[Copy, Array]]]  # by team: the current ones, and the final
    journal: Journal
    edits: dict[Copy, list[Edit]]
    carry_over: list[CarryOver | None]
    restarts: Restarts


class TurnBased(TypedDict):
    engine: Engine
    rows: list[Array]
    batcher: Batcher
    last_masks: dict[Copy, tuple[int, Array | None]]  # the engine's row, and its mask


# Views and their opponents


class ModelPlayer(TypedDict):
    memory: Any


class FrozenPlayer(TypedDict):
    stacks: dict[int, list[Array]]
    player: ModelPlayer | Nothing


class Pool(TypedDict):
    weights: Sequence[float]
    wins: Array
    draws: Array
    losses: Array


class PoolPlayer(TypedDict):
    pool: Pool
    drawn: Array
    members: dict[int, FrozenPlayer | ModelPlayer | Nothing]


class Opponent(TypedDict):
    player: PoolPlayer | FrozenPlayer | ModelPlayer | Nothing
    game_seeds: Array
    following: Array
    scored: Array
    moves: Array
    known: Array


class TeamView(TypedDict):
    returns: Array


class SeatView(TeamView):
    seat: Array
    owed: Array
    moved: Array


class View(TypedDict):
    games: Engine | TurnBased
    view: TeamView | SeatView
    policies: Identity
    opponents: dict[int, Opponent]


# Wrappers


class FrameStack(TypedDict):
    stacks: list[Array]


class Scaler(TypedDict):
    update_running_mean: Any
    moments: dict[str, tuple[float | Array, float | Array, float | Array]]  # count, mean, var


class ObservationScaler(Scaler):
    shown: Array


class RewardScaler(Scaler):
    accumulated_reward: Array


class EpisodeStatistics(TypedDict):
    episode_count: int
    return_queue: Sequence[Any]
    length_queue: Sequence[Any]
    time_queue: Sequence[Any]
    episode_returns: Array
    episode_lengths: Array
    game_count: int
    game_return_queue: Sequence[Any]
    game_length_queue: Sequence[Any]
    team_return_queues: dict[Any, Sequence[Any]]
    game_returns: Array
    game_lengths: Array
    seconds: list[Array]


class Video(TypedDict):
    next: dict[Copy, int]
    asked: int
    fresh: set[Copy]
    written: list[str]


class OwnState(TypedDict):
    get_state: Any


class Variables(TypedDict):
    variables: dict[str, Any]


# What code that is not ours remembers. It is `Nothing` where version 1 left that out.
Memory: TypeAlias = OwnState | Variables | Nothing


class WrapperPart(TypedDict):
    attributes: FrameStack | ObservationScaler | RewardScaler | EpisodeStatistics | Video | Nothing
    memory: Memory


class Wrapper(TypedDict):
    parts: dict[str | None, WrapperPart]  # None is the wrapper itself, and the others are teams
    observations: Any  # the last that it gave, if it is someone else's


# The three formats


class State(TypedDict):
    identity: Identity
    env: Engine | TurnBased | View
    wrappers: list[Wrapper]  # innermost first
    generators: list[dict[str, list[dict[str, Any] | None]]]  # for the env, and then each wrapper


class Envelope(TypedDict):
    format: str
    version: int
    data: bytes
    sha256: str


class ReplayBuffer(TypedDict):  # its arrays are entries of the file, beside the envelope
    pos: int
    full: bool
    memory: Memory


class Buffer(TypedDict):
    padding: dict[str, Array] | None
    replay: ReplayBuffer | None


class ActionNoise(TypedDict):
    progress: dict[str, Any] | None
    memory: Memory


class Noise(TypedDict):
    sde: list[dict[Literal["tensor"], Array]] | None  # if the next rollout has drawn it already
    actions: list[ActionNoise]  # for each row


class Callback(TypedDict):
    attributes: dict[str, tuple[str, Any]]  # the kind of each, and its value
    changed: list[str]
    own: OwnState | Nothing


class CopyOfLearner(TypedDict):
    is_algorithm: bool  # or else only its network
    weights: dict[str, Any]
    exploration_rate: float | None
    frozen: tuple[Literal["FrozenPolicy", "KeptModel"], Preprocessing] | None


class SeatedOpponent(TypedDict):
    sides: list[int]
    deterministic: bool
    is_given: bool  # whether it had its seat when training began
    copy: CopyOfLearner | None
    members: list[CopyOfLearner | None]  # of a pool


class Job(TypedDict):
    total: int
    opponents: list[SeatedOpponent]
    run: str | None  # TensorBoard's folder, within `tensorboard_log`
    callbacks: dict[str, Callback]


class Checkpoint(TypedDict):
    identity: Identity
    env: Envelope  # of a state
    progress: list[dict[str, Any] | None]  # for the model, and then SB3's wrappers from the outside
    memories: list[Memory]  # for those wrappers
    parameters: dict[str, Any]
    buffer: Buffer
    noise: Noise
    action_space: dict[str, Any] | None  # its generator
    random: Sequence[Any]
    numpy: Sequence[Any]
    torch: list[dict[Literal["tensor"], Array]]
    job: Job | None  # if `sb3.learn` saved it


Space: TypeAlias = Sequence[Any]  # its kind, and then its arguments


class Normalize(TypedDict):
    kind: Literal["normalize"]
    space: Space
    statistics: list[tuple[float | Array, float | Array] | None]
    epsilon: float
    clip: float | None


class Stack(TypedDict):
    kind: Literal["stack"]
    space: Space
    size: int
    before: list[Array | None]


class Join(TypedDict):
    kind: Literal["join"]
    space: Space
    first: list[bool]


class Transpose(TypedDict):
    kind: Literal["transpose"]
    space: Space
    images: list[bool]


class Preprocessing(TypedDict):
    observation_spaces: list[tuple[list[Any], Space]]  # agents, and the space that they share
    action_spaces: list[tuple[list[Any], Space]]
    teams: dict[str, Sequence[Any]]
    team: str
    pad: bool
    agent_id: bool
    stages: list[Normalize | Stack | Join | Transpose]


def engine_part(env: dict[str, Any]) -> dict[str, Any]:
    """The `Engine` inside the `env` of a `State`."""
    games = env.get("games", env)
    engine: dict[str, Any] = games.get("engine", games)
    return engine


# Checking a value against a declaration

_CLASSES: dict[Any, Any] = {
    bool: bool | np.bool_,
    int: int | np.integer,
    Copy: int | np.integer,
    float: float | int | np.floating | np.integer,
    Sequence: list | tuple | deque,
}


class _Form(NamedTuple):
    """A declaration that is no union, taken apart."""

    kind: Any  # its class, or `Literal`
    inner: tuple[Any, ...]  # what stands in its brackets
    fields: dict[str, Any] | None  # of a `TypedDict`


def check_before_saving(declared: Any, value: Any, num_copies: int = 0) -> None:
    """Raise if a load would refuse what is about to be saved."""
    try:
        check(declared, value, num_copies)
    except VecEnvValueError as error:
        raise VecEnvValueError(
            "Nothing was saved, because a load would refuse it. If you have added "
            "a field or a wrapper to this package, declare it in _resume/fields.py."
        ) from error


def check(declared: Any, value: Any, num_copies: int = 0, name: str = "it") -> None:
    """Raise unless the value is as declared, with every `Copy` in it below `num_copies`."""
    if declared is Any:
        return
    form = next((each for each in _forms(declared) if _looks_like(each, value)), None)
    if form is None or (form.kind is Copy and not 0 <= value < num_copies):
        found = f"the fields {brief(list(value))}" if isinstance(value, dict) else brief(value)
        raise damaged(f"{name} holds {found}, which the format does not have there")
    kind, inner, fields = form
    if fields is not None:
        for key, field in fields.items():
            check(field, value[key], num_copies, f"its field {key!r}")
    elif kind is dict:
        for pair in value.items():
            check(inner[0], pair[0], num_copies, name)
            check(inner[1], pair[1], num_copies, name)
    elif kind in (list, set, Sequence, tuple):
        for place, each in enumerate(value):
            check(inner[place if kind is tuple else 0], each, num_copies, name)


@cache  # since most declarations are met once for each copy
def _forms(declared: Any) -> list[_Form]:
    """The forms that a declaration allows. Only a union has several."""
    if get_origin(declared) in (Union, UnionType):
        return [form for each in get_args(declared) for form in _forms(each)]
    fields = get_type_hints(declared) if is_typeddict(declared) else None
    return [_Form(get_origin(declared) or declared, get_args(declared), fields)]


def _looks_like(form: _Form, value: Any) -> bool:
    """Whether the value itself has this form, whatever is inside it."""
    kind, inner, fields = form
    if fields is not None:
        return isinstance(value, dict) and value.keys() == fields.keys()
    if kind is Literal:
        return isinstance(value, str) and value in inner
    if kind is tuple:
        return isinstance(value, tuple) and len(value) == len(inner)
    return isinstance(value, _CLASSES.get(kind, kind))
