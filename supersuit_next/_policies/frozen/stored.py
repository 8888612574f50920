"""The file that holds a `Preprocessing`. docs/formats.md describes it."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, loading, read_path, replacing
from supersuit_next._core.layout import Agent, Unification
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State, pack, unpack
from supersuit_next._policies.frozen.stages import Preprocessing
from supersuit_next._preprocess.stages import (
    Join,
    Moments,
    Normalize,
    Stack,
    Stage,
    Transpose,
)

_FORMAT = "supersuit_next preprocessing"
_VERSION = 1
_WRITER = "FrozenPolicy.save"
_STAGES: dict[str, Any] = {
    "normalize": Normalize,
    "stack": Stack,
    "join": Join,
    "transpose": Transpose,
}


def save(preprocessing: Preprocessing, path: FilePath) -> None:
    """Write it, or leave an earlier file whole."""
    file, (unification, team, stages) = read_path("path", path), preprocessing
    content = {
        "observation_spaces": _plain_by_agent(unification.observation_spaces),
        "action_spaces": _plain_by_agent(unification.action_spaces),
        "teams": unification.teams,
        "pad": unification.pad,
        "agent_id": unification.agent_id,
        "team": team,
        "stages": [*map(_plain_stage, stages)],
    }
    try:
        packed = pack(_FORMAT, content)
    except VecEnvTypeError as error:
        raise VecEnvTypeError(
            "The file can hold agents and keys that are strings, numbers or tuples of those, but "
            "the env has others. Rename them, or pickle the FrozenPolicy."
        ) from error
    packed["data"] = base64.b64encode(packed["data"]).decode()
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "content": packed})
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


def load(path: FilePath) -> Preprocessing:
    """Read what `save` wrote."""
    with loading(path, _FORMAT, _VERSION, _WRITER) as stored:
        try:
            packed = stored["content"]
            packed["data"] = base64.b64decode(packed["data"])
            content = unpack(_FORMAT, packed, _WRITER)
            unification = Unification(
                _by_agent(content["observation_spaces"]),
                _by_agent(content["action_spaces"]),
                content["teams"],
                content["pad"],
                content["agent_id"],
            )
            return Preprocessing(unification, content["team"], [*map(_stage, content["stages"])])
        except (LookupError, TypeError, ValueError):
            raise VecEnvValueError("it is damaged. Save it again, or use a backup.") from None


def _plain_stage(stage: Stage) -> State:
    fields = stage._asdict()
    if isinstance(stage, Normalize):
        fields["statistics"] = [each and tuple(each) for each in stage.statistics]
    if isinstance(stage, Stack):  # a user's own padding may be of any type that its space takes
        fields["before"] = [None if each is None else np.asarray(each) for each in stage.before]
    kind = next(name for name, each in _STAGES.items() if each is type(stage))
    return {"kind": kind, "space": _plain(fields.pop("tree").space), **fields}


def _stage(fields: State) -> Stage:
    if "statistics" in fields:
        fields["statistics"] = [each and Moments(*each) for each in fields["statistics"]]
    stage: Stage = _STAGES[fields.pop("kind")](SpaceTree(_space(fields.pop("space"))), **fields)
    return stage


def _plain_by_agent(by_agent: Mapping[Agent, Space[Any]]) -> list[Any]:
    """Runs of neighbours that share one space, each as their names and that space."""
    runs: list[tuple[list[Agent], Space[Any]]] = []
    for agent, space in by_agent.items():
        if not runs or runs[-1][1] is not space:
            runs.append(([], space))
        runs[-1][0].append(agent)
    return [(agents, _plain(space)) for agents, space in runs]


def _by_agent(runs: list[Any]) -> dict[Agent, Space[Any]]:
    shared = ((agents, _space(plain)) for agents, plain in runs)
    return {agent: space for agents, space in shared for agent in agents}


def _plain(space: Space[Any]) -> tuple[Any, ...]:
    match space:
        case spaces.Box():
            return "Box", space.low, space.high
        case spaces.Discrete():
            return "Discrete", int(space.n), int(space.start), np.dtype(space.dtype).name
        case spaces.MultiDiscrete():
            return "MultiDiscrete", space.nvec, space.start
        case spaces.MultiBinary():
            return "MultiBinary", space.n
        case spaces.Text():
            return "Text", space.min_length, space.max_length, "".join(space.character_list)
        case spaces.Dict():
            return "Dict", [(key, _plain(part)) for key, part in space.items()]
        case spaces.Tuple():
            return "Tuple", [*map(_plain, space)]
    raise VecEnvTypeError(
        "The file can hold Box, Discrete, MultiDiscrete, MultiBinary, Text, Dict and Tuple spaces, "
        f"but the env has {space}. Convert it in the env, or pickle the FrozenPolicy."
    )


def _space(plain: Any) -> Space[Any]:
    match plain:
        case "Box", low, high:
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete", n, start, dtype:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case "MultiDiscrete", nvec, start:
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=start)
        case "MultiBinary", n:
            return spaces.MultiBinary(n)
        case "Text", least, most, characters:
            return spaces.Text(most, min_length=least, charset=characters)
        case "Dict", pairs:
            return spaces.Dict([(key, _space(part)) for key, part in pairs])
        case "Tuple", parts:
            return spaces.Tuple(map(_space, parts))
    raise ValueError(plain)
