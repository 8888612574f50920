"""The rows of the copies that one `BatchedEnv` holds: actions in, and results out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.info_table import BadInfo, InfoTable
from supersuit_next._data.layout import Layout, name_copies, select
from supersuit_next._data.spaces import MASK_KEYS, MASKABLE, mask_width
from supersuit_next._data.writers import pad
from supersuit_next._envs.batched import BatchedResult, beneath_padding
from supersuit_next._envs.building import Built
from supersuit_next._shard import batch_lanes
from supersuit_next._shard.batch_lanes import Lane, narrowed
from supersuit_next._shard.commands import Reply, ResetArgs
from supersuit_next._util.arguments import brief
from supersuit_next._util.arrays import as_numbers, cast
from supersuit_next._util.copying import snapshot
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError, env_error

Flags = NDArray[np.bool_]
_STEP_FLAGS = ("terminated", "truncated", "in_game")
_BOOL = np.dtype(bool)


class BatchRows:
    """Steps a `BatchedEnv` as `Simulator` says. `built` describes any one of its copies.

    Attributes:
        env: The `BatchedEnv`.
        slots: By copy, in rising order: its index in `env`.
    """

    def __init__(self, built: Built, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._width = len(layout.agents)
        self._columns = [select([*map(layout.agents.index, t.agents)]) for t in layout.teams]
        self._templates = [batch_lanes.templates(built, team) for team in layout.teams]
        self._paths = list(batch_lanes.observation_paths(built, layout.teams))
        self._lanes = batch_lanes.lanes(
            built, layout.teams, beneath_padding(built.env).action_space
        )
        # By lane: the actions that stay legal under `pad=True`.
        self._offered = [built.source.action_space(lane.agents[0]) for lane in self._lanes]
        self._spaces = [batch_lanes.action_spaces(x, layout.teams[x.team]) for x in self._lanes]
        self._observed = {  # by team: which array of its observations holds masks
            path.lane.team: path.which
            for path in self._paths
            if not set(path.leaf.path[-1:]).isdisjoint(MASK_KEYS)
        }
        self._masks: dict[int, Flags] = {}  # by lane, if the env has given any: for every slot
        self._teams = [team.by_agent(layout.num_copies) for team in buffers.teams]

    def hold(self, env: Any, copies: Sequence[int]) -> None:
        """Step these copies, in rising order, with this env from now on."""
        self.env = env
        self.slots = {copy: slot for slot, copy in enumerate(copies)}
        self._all = np.arange(len(copies)), _index(copies)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        slots, chosen = self._find(copies)
        seeds = [seed for seed, _ in args]
        options = [options and snapshot(options) for _, options in args]
        result = self._call(copies, "reset", slots.copy(), seeds, options)
        playing = self._flags(copies, "reset", "in_game", result.in_game)
        if playing is not None and not playing.any(axis=1).all():
            raise _bad(copies, "reset", "in_game to have an agent in each copy", playing)
        for team, columns in zip(self._teams, self._columns, strict=True):
            team.in_game[chosen] = True if playing is None else playing[:, columns]
            team.acts_next[chosen] = team.in_game[chosen]
        self._show(copies, "reset", result, playing, playing, reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        slots, chosen = self._find(copies)
        before = self._in_game(chosen, len(copies))
        result = self._call(copies, "step", slots.copy(), self._actions(chosen, before))
        rewards = self._array(copies, "step", "rewards", result.rewards, (self._width,), None)
        flags = [self._flags(copies, "step", n, getattr(result, n)) for n in _STEP_FLAGS]
        if before is None and flags[0] is flags[1] is flags[2] is None:  # the usual step
            self._pay(copies, rewards)
            self._show(copies, "step", result, None, None, reply)
            return None

        nobody = np.zeros((len(copies), self._width), np.bool_)
        terminated, truncated, listed = (nobody if each is None else each for each in flags)
        before = ~nobody if before is None else before
        playing = (before if result.in_game is None else listed) & ~(terminated | truncated)
        finished, present = before & ~playing, before | playing
        self._pay(copies, np.where(present, rewards, 0))
        for team, columns in zip(self._teams, self._columns, strict=True):
            team.in_game[chosen] = team.acts_next[chosen] = playing[:, columns]
            team.finished[chosen] = finished[:, columns]
            team.truncated[chosen] = (finished & truncated)[:, columns]
            team.terminated[chosen] = (finished & (terminated | ~truncated))[:, columns]
        self._show(copies, "step", result, present, playing, reply)
        over = np.flatnonzero(~playing.any(axis=1)).tolist()
        return [copies[place] for place in over] if finished.any() else None

    def action_masks(self, copies: Sequence[int], team: int) -> Flags:
        slots, chosen = self._find(copies)
        width = mask_width(self._layout.teams[team].action.space)
        acting = self._teams[team].acts_next[chosen]
        masks = np.ones((*acting.shape, width), np.bool_)
        for index, lane in enumerate(self._lanes):
            if lane.team == team:
                # Only Discrete actions are ever padded, so an agent's own choices come first.
                own = masks[:, lane.places, : mask_width(self._offered[index])]
                masks[:, lane.places, own.shape[2] :] = False
                if index in self._masks:
                    own[:] = self._masks[index][slots] | ~acting[:, lane.places, None]
        return masks.reshape(-1, width)

    def _find(self, copies: Sequence[int]) -> tuple[NDArray[np.intp], Any]:
        """The copies' indices in the env, and in the buffers."""
        if len(copies) == len(self.slots):
            return self._all
        return np.array([self.slots[copy] for copy in copies], np.intp), _index(copies)

    def _in_game(self, chosen: Any, count: int) -> Flags | None:
        """Who is in these copies' games, or None if everyone is."""
        if all(np.count_nonzero(f := t.in_game[chosen]) == f.size for t in self._teams):
            return None
        flags = np.empty((count, self._width), np.bool_)
        for team, columns in zip(self._teams, self._columns, strict=True):
            flags[:, columns] = team.in_game[chosen]
        return flags

    def _actions(self, chosen: Any, in_game: Flags | None) -> Any:
        by_agent: dict[Any, Any] = {}
        stacked: list[NDArray[Any]] = []
        for lane, spaces in zip(self._lanes, self._spaces, strict=True):
            team, parts = self._teams[lane.team], []
            for leaf, array, pair in zip(lane.tree.leaves, team.actions, spaces, strict=True):
                parts.append(narrowed(array[chosen, lane.places], *pair).copy())
                if in_game is not None:  # those of padding rows were never judged
                    parts[-1][~team.acts_next[chosen, lane.places]] = leaf.padding
            if lane.columns is None:
                by_agent[lane.agents[0]] = lane.tree.nest(part[:, 0] for part in parts)
            elif len(self._lanes) == 1:
                stacked = parts
            else:
                shapes = ((len(part), self._width, *part.shape[2:]) for part in parts)
                stacked = stacked or [*map(np.empty, shapes, (part.dtype for part in parts))]
                for whole, part in zip(stacked, parts, strict=True):
                    whole[:, lane.columns] = part
        return by_agent or self._lanes[0].tree.batch(stacked)

    def _pay(self, copies: Sequence[int], rewards: NDArray[Any]) -> None:
        chosen = self._find(copies)[1]
        try:
            with np.errstate(over="raise"):
                for team, columns in zip(self._teams, self._columns, strict=True):
                    team.rewards[chosen] = rewards[:, columns]
        except FloatingPointError:
            raise _bad(copies, "step", "rewards that a float32 holds", rewards) from None

    def _show(
        self,
        copies: Sequence[int],
        method: str,
        result: BatchedResult,
        present: Flags | None,
        playing: Flags | None,
        reply: Reply,
    ) -> None:
        """Write what a reset and a step both give. None stands for every agent."""
        slots, chosen = self._find(copies)
        for team, templates in zip(self._teams, self._templates, strict=True):
            for array, template in zip(team.observations, templates, strict=False):
                array[chosen] = template
        for lane, leaf, which, corner in self._paths:
            values = self._lane(
                copies,
                method,
                "observations",
                result.observations,
                lane,
                leaf.path,
                leaf.shape,
                leaf.dtype,
            )
            self._teams[lane.team].observations[which][chosen, lane.places, *corner] = values
        if present is not None and not present.all():
            teams = zip(self._layout.teams, self._buffers.teams, self._columns, strict=True)
            for described, arrays, columns in teams:
                absent = described.row_numbers(copies)[~present[:, columns].ravel()]
                for leaf, array in zip(described.observation.leaves, arrays.observations):  # noqa: B905
                    pad(leaf, array, absent)
        if result.infos:
            self._write_infos(copies, method, result.infos, playing, reply.infos)
            if present is not None and playing is not None:
                self._write_infos(
                    copies, method, result.infos, present > playing, reply.final_infos
                )
        self._keep_masks(copies, method, result)
        if (tree := self._layout.state) is not None:  # last: the env may reuse its arrays for it
            state = self._call(copies, "state", slots.copy())
            for leaf, array in zip(tree.leaves, self._buffers.state, strict=True):
                array[chosen] = self._array(
                    copies, "state", "the state", state, leaf.shape, leaf.dtype, leaf.path
                )

    def _write_infos(
        self,
        copies: Sequence[int],
        method: str,
        infos: Mapping[str, Any],
        whose: Flags | None,
        tables: dict[int, InfoTable],
    ) -> None:
        if not isinstance(infos, Mapping):
            raise _bad(copies, method, "infos as a dict of arrays", infos)
        for key, given in infos.items():
            values = given if isinstance(given, np.ndarray) else as_numbers(given)
            if values is not None and values.shape == (len(copies),):
                values = values[:, None].repeat(self._width, axis=1)
            if values is None or values.shape[:2] != (len(copies), self._width):
                shape = f"({len(copies)}, {self._width}, ...)"
                raise _bad(copies, method, f"infos[{key!r}] as an array of shape {shape}", given)
            for index, (team, columns) in enumerate(zip(self._layout.teams, self._columns)):  # noqa: B905
                rows, own = team.row_numbers(copies), values[:, columns]
                marks = np.ones(own.shape[:2], np.bool_) if whose is None else whose[:, columns]
                try:
                    table = tables.setdefault(index, InfoTable())
                    table.add_array(key, rows[marks.ravel()].tolist(), own[marks])
                except BadInfo as bad:
                    raise _bad(
                        copies, method, f"infos that can be kept, but the {bad}", given
                    ) from bad

    def _keep_masks(self, copies: Sequence[int], method: str, result: BatchedResult) -> None:
        """Copy the masks, from the first of the result, its infos and its observations."""
        given = result.action_masks
        if given is None and result.infos:
            given = next((result.infos[key] for key in MASK_KEYS if key in result.infos), None)
        for index, lane in enumerate(self._lanes if given is not None or self._observed else ()):
            if not isinstance(lane.tree.space, MASKABLE):
                continue
            (slots, chosen), width = self._find(copies), mask_width(lane.tree.space)
            if given is not None:
                own = self._lane(copies, method, "action masks", given, lane, (), (width,), None)
            elif lane.team in self._observed:
                rows = self._teams[lane.team].observations[self._observed[lane.team]]
                own = rows[chosen, lane.places].reshape(len(copies), len(lane.agents), -1)
                own = own[..., :width]
            else:
                continue
            flags, changed = cast(own, _BOOL)
            if flags.shape[2] != width or (changed is not None and changed.any()):
                raise _bad(copies, method, f"action masks of {width} zeros and ones", own)
            if index not in self._masks:
                self._masks[index] = np.ones((len(self.slots), *flags.shape[1:]), np.bool_)
            self._masks[index][slots] = flags

    def _call(self, copies: Sequence[int], method: str, *args: Any) -> Any:
        try:
            result = getattr(self.env, method)(*args)
        except Exception as error:
            doing = f"{method}() of the BatchedEnv that holds {name_copies(copies)}"
            raise env_error(copies[0], doing, error) from error
        if method != "state" and not isinstance(result, BatchedResult):
            raise VecEnvTypeError(
                f"Expected a BatchedResult from {method}() of a BatchedEnv, got {brief(result)}."
            )
        return result

    def _lane(
        self,
        copies: Sequence[int],
        method: str,
        what: str,
        value: Any,
        lane: Lane,
        path: tuple[Any, ...],
        shape: tuple[int, ...],
        dtype: np.dtype[Any] | None,
    ) -> NDArray[Any]:
        """One leaf of a lane's values, as `(copies, agents, *shape)`."""
        if lane.columns is None:
            path = (lane.agents[0], *path)
        else:
            shape = (self._width, *shape)
        array = self._array(copies, method, what, value, shape, dtype, path)
        return array[:, None] if lane.columns is None else array[:, lane.columns]

    def _flags(self, copies: Sequence[int], method: str, what: str, value: Any) -> Flags | None:
        """Flags as `(copies, agents)`, or None if there are none or, as an ending, none is set."""
        if value is None:
            return None
        whole = np.ndim(value) == 1
        flags = self._array(copies, method, what, value, () if whole else (self._width,), _BOOL)
        if what != "in_game" and not np.count_nonzero(flags):
            return None
        return flags[:, None].repeat(self._width, axis=1) if whole else flags

    def _array(
        self,
        copies: Sequence[int],
        method: str,
        what: str,
        value: Any,
        shape: tuple[int, ...],
        dtype: np.dtype[Any] | None,
        path: tuple[Any, ...] = (),
    ) -> NDArray[Any]:
        """The array at `path` in a result, which must be `(copies, *shape)`, and of any `dtype`."""
        for key in path:
            what = f"{what}[{key!r}]"
            if not (key in value if isinstance(value, Mapping) else _has_item(value, key)):
                raise _bad(copies, method, what, value)
            value = value[key]
        quick = type(value) is np.ndarray and value.dtype.kind in "biuf"
        array, shape = value if quick else as_numbers(value), (len(copies), *shape)
        if array is None or array.shape != shape or (dtype is not None and array.dtype != dtype):
            kind = "numbers" if dtype is None else dtype
            expected = f"{what} as {kind} of shape {shape}, in an array or a CPU tensor"
            raise _bad(copies, method, expected, value if array is None else array)
        return array


def by_home(copies: Sequence[int], homes: Mapping[int, BatchRows]) -> Iterable[Sequence[int]]:
    """The copies of each batch together, and one by one those that are in none."""
    groups: dict[object, list[int]] = {}
    for copy in copies:
        groups.setdefault(homes.get(copy, copy), []).append(copy)
    return groups.values()


def _has_item(value: Any, key: Any) -> bool:
    return isinstance(value, tuple | list) and type(key) is int and key < len(value)


def _index(copies: Sequence[int]) -> Any:
    chosen = select(copies)
    return chosen if isinstance(chosen, slice) else np.array(chosen)


def _bad(copies: Sequence[int], method: str, expected: str, found: Any) -> VecEnvValueError:
    return VecEnvValueError(
        f"Expected {method}() of the BatchedEnv that holds {name_copies(copies)} to give "
        f"{expected}, got {brief(found)}. BatchedResult says how each array is laid out."
    )
