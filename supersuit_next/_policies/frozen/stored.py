"""The file that holds a `Preprocessing`. docs/formats.md describes it."""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, read_path, replacing
from supersuit_next._core.layout import Agent, Unification
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State, damaged
from supersuit_next._policies.frozen.stages import Preprocessing
from supersuit_next._preprocess.stages import (
    Join,
    Moments,
    Normalize,
    Stack,
    Stage,
    Transpose,
)
from supersuit_next._resume import fields
from supersuit_next._resume.envelope import PREPROCESSING, json_file, pack, unpack

# A file may declare a space or a stack without holding it, so no observation may be larger.
_MOST_VALUES = 1 << 26


def save(preprocessing: Preprocessing, path: FilePath) -> None:
    """Write it, or leave an earlier file whole."""
    file, content = read_path("path", path), as_plain(preprocessing)
    _checked(content, PREPROCESSING.version)
    try:
        packed = pack(PREPROCESSING, content)
    except VecEnvTypeError as error:
        raise VecEnvTypeError(
            "The file can hold agents and keys that are strings, numbers or tuples of those, but "
            "the env has others. Rename them, or pickle the FrozenPolicy."
        ) from error
    packed["data"] = base64.b64encode(packed["data"]).decode()
    text = json.dumps({"format": packed["format"], "version": packed["version"], "content": packed})
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def loaded(path: FilePath) -> Iterator[Preprocessing]:
    """Give what `save` wrote. If the block can make no sense of it, the file is refused."""
    with json_file(path) as stored:
        PREPROCESSING.version_of(stored)
        packed = stored["content"] | {"data": base64.b64decode(stored["content"]["data"])}
        content = unpack(PREPROCESSING, packed, _checked)
        yield from_plain(content)


def as_plain(preprocessing: Preprocessing) -> State:
    """It as plain data, in the form of `fields.Preprocessing`."""
    unification, team, stages = preprocessing
    return {
        "observation_spaces": _plain_by_agent(unification.observation_spaces),
        "action_spaces": _plain_by_agent(unification.action_spaces),
        "teams": unification.teams,
        "pad": unification.pad,
        "agent_id": unification.agent_id,
        "team": team,
        "stages": [*map(_plain_stage, stages)],
    }


def from_plain(content: State) -> Preprocessing:
    """The reverse of `as_plain`."""
    unification = Unification(
        _by_agent(content["observation_spaces"]),
        _by_agent(content["action_spaces"]),
        content["teams"],
        content["pad"],
        content["agent_id"],
    )
    return Preprocessing(unification, content["team"], [*map(_stage, content["stages"])])


def _checked(content: Any, version: int) -> Any:
    fields.check(fields.Preprocessing, content)
    runs = content["observation_spaces"] + content["action_spaces"]
    sizes = [_size(space) for _, space in runs]
    sizes += [_size(each["space"]) * each.get("size", 1) for each in content["stages"]]
    if not all(0 <= size <= _MOST_VALUES for size in sizes):
        raise VecEnvValueError(
            f"The file can hold spaces and stacks of up to {_MOST_VALUES:,} values, so it is "
            "damaged, or the env's are too large. In that case, pickle the FrozenPolicy."
        )
    return content


def _size(plain: Any) -> int:
    """How many numbers one value of a stored space has."""
    match plain:
        case "Box" | "MultiDiscrete", first, second:
            return int(max(first.size, second.size))
        case "MultiBinary", n:
            return math.prod(np.ravel(n)[:64].tolist())
        case "Dict", pairs:
            return sum(_size(part) for _, part in pairs)
        case "Tuple", parts:
            return sum(map(_size, parts))
    return 1


def _plain_stage(stage: Stage) -> State:
    space = _plain(stage.tree.space)
    match stage:
        case Normalize():
            moments = [each and (each.mean, each.var) for each in stage.statistics]
            settings = {"epsilon": stage.epsilon, "clip": stage.clip}
            return {"kind": "normalize", "space": space, "statistics": moments, **settings}
        case Stack():  # a user's own padding may be of any type that its space takes
            before = [None if each is None else np.asarray(each) for each in stage.before]
            return {"kind": "stack", "space": space, "size": stage.size, "before": before}
        case Join():
            return {"kind": "join", "space": space, "first": stage.first}
        case Transpose():
            return {"kind": "transpose", "space": space, "images": stage.images}


def _stage(saved: State) -> Stage:
    tree = SpaceTree(_space(saved["space"]))
    match saved["kind"]:
        case "normalize":
            moments = [each and Moments(*each) for each in saved["statistics"]]
            for leaf, own in zip(tree.leaves, moments, strict=True):
                if own and not np.shape(own.mean) == np.shape(own.var) == leaf.shape:
                    raise damaged("its statistics do not have the shape of their space")
            return Normalize(tree, moments, saved["epsilon"], saved["clip"])
        case "stack":
            return Stack(tree, saved["size"], saved["before"])
        case "join":
            return Join(tree, saved["first"])
        case "transpose":
            return Transpose(tree, saved["images"])
    raise damaged(f"it has a stage of the unknown kind {saved['kind']!r}")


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
