"""The env that TorchRL steps, and its constructor."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, Literal, Unpack

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Composite, Unbounded  # type: ignore[import-untyped]
from torchrl.envs import EnvBase  # type: ignore[import-untyped]

from supersuit_next._core.arrays import any_set, as_numbers
from supersuit_next._core.batch import Batch, Flags
from supersuit_next._core.errors import NO_COPY_STEPPED, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.options import Options, ResetOptions
from supersuit_next._core.seeds import per_copy
from supersuit_next._core.spaces import Leaf, SpaceTree
from supersuit_next._vector.copies import Copies
from supersuit_next._vector.protocol import Seed, handle_of, stepper_of
from supersuit_next._vector.same_step import closed_on_error
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.teams import TeamsVecEnv, make_teams
from supersuit_next._vector.transitions import refuse_waiting
from supersuit_next.torchrl._group import Group, shows_masks
from supersuit_next.torchrl._tensors import (
    FLAGS,
    Key,
    bool_spec,
    keyed_leaves,
    observation_spec_of,
    observed,
    to_array,
)

_SAMPLES_BY_MASK = (spaces.Discrete, spaces.MultiDiscrete)


def make_env(
    env: EnvSource,
    num_copies: int = 1,
    *,
    teams: TeamRule | None = None,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> "TorchRLEnv":
    """Make a TorchRL env of batch size `(num_copies,)`. The arguments are those of `make_teams`.

    TorchRL resets finished copies itself, so there is no `autoreset_mode` or `done_signal` to
    choose. `autoreset_options` go to each such reset that has no seed or options of its own.

    Each copy is reset once here, to find its masks and infos.
    """
    for name in ("autoreset_mode", "done_signal"):
        if name in options:
            raise VecEnvTypeError(f"TorchRL resets the copies itself. Drop {name}.")
    options["autoreset_mode"] = "Disabled"
    envs: Any = make_teams(
        env, num_copies, teams=teams, num_workers=num_workers, env_kwargs=env_kwargs, **options
    )
    with closed_on_error(envs):
        return TorchRLEnv(envs)


class TorchRLEnv(EnvBase):  # type: ignore[misc]
    """Copies of a parallel env, laid out as by TorchRL's `PettingZooWrapper`. See `make_env`.

    Each team is a group of batch size `(copies, agents)`. Its `"mask"` says whose next action will
    be used, and its flags are each agent's own. The flags at the root are the game's. A step is
    refused if an agent waits. One that is lost to a restart clears the `"mask"` that it was given.

    `set_seed` applies to each copy's next reset, as `reset(seed=)` of `make_teams` would. `reset`
    also takes that method's `seed` and `options`, and resets only the copies in a root `"_reset"`.

    Attributes:
        group_map: The agents of each group, in the order of its second dimension.
        envs: The env of teams, for `get_attr`, `call` and the like. Do not step or reset it.
    """

    def __init__(self, envs: TeamsVecEnv) -> None:
        super().__init__(batch_size=(envs.num_copies,))
        self.envs, self.group_map = envs, envs.teams
        self._stepper, self._handle = stepper_of(envs), handle_of(envs)
        self._seed: Seed = None
        self._awaits_seed = np.zeros(envs.num_copies, np.bool_)
        self._running = np.ones(envs.num_copies, np.bool_)

        firsts = [*zip(self._handle.form.teams, self._stepper.reset(None, None), strict=True)]
        # All teams get masks if one does, since BenchMARL looks for them in every group.
        masked = any(starmap(shows_masks, firsts)) or self._handle.has_mask_source()
        self._groups = [Group(team, envs.num_copies, first, masked) for team, first in firsts]
        self._state: list[tuple[Key, Leaf]] = []
        if self._handle.settings.with_state:
            self._state = [*keyed_leaves("state", SpaceTree(envs.state_space), "the state")]

        size = self.batch_size
        state = {key: observation_spec_of(leaf, size) for key, leaf in self._state}
        seen: dict[Key, Any] = {group.name: group.observation_spec() for group in self._groups}
        actions = {group.name: group.action_spec() for group in self._groups}
        rewards = {
            group.name: Composite(reward=Unbounded((*group.size, 1)), shape=group.size)
            for group in self._groups
        }
        flags = {group.name: _flags_spec(group.size) for group in self._groups}
        self.full_observation_spec = Composite(seen | state, shape=size)
        self.full_action_spec = Composite(actions, shape=size)
        self.full_reward_spec = Composite(rewards, shape=size)
        self.full_done_spec = _flags_spec(size).update(flags)
        self.is_closed = False

    def render(self, copies: Copies = None) -> Any:
        """A frame for each of `copies` (an index, several, or None for all). Images are stacked."""
        frames = self._handle.frames(copies)
        return frames if (stacked := as_numbers(frames)) is None else stacked

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Close each copy, and end the workers. Calling it again does nothing."""
        self.is_closed = True
        self.envs.close()

    def _set_seed(self, seed: Seed) -> None:
        if seed is not None:
            per_copy(seed, len(self._running))  # refuses a bad seed now, and not at a later reset
        self._seed, self._awaits_seed[:] = seed, seed is not None

    def _reset(
        self,
        tensordict: TensorDictBase | None = None,
        seed: Seed = None,
        options: ResetOptions = None,
    ) -> TensorDictBase:
        wanted = None if tensordict is None else tensordict.get("_reset", None)
        chosen = np.ones_like(self._running) if wanted is None else to_array(wanted).reshape(-1)
        seeded = chosen & self._awaits_seed
        if seed is not None or not seeded.any():
            return self._reset_copies(chosen, seed, options)
        rest = chosen > seeded  # which have had the seed of `set_seed` in an earlier partial reset
        result = self._reset_copies(seeded, self._seed, options)
        if rest.any():
            others = self._reset_copies(rest, None, options)
            result = result.where(torch.as_tensor(seeded, device=self.device), others)
        return result

    def _reset_copies(self, chosen: Flags, seed: Seed, options: ResetOptions) -> TensorDictBase:
        if seed is None and options is None:
            due = enumerate((chosen > self._running).tolist())
            options = [self._handle.autoreset_options(copy) if over else None for copy, over in due]
        masks = [chosen.repeat(group.size[1]) for group in self._groups]
        batches = self._stepper.reset(seed, options, masks)
        self._awaits_seed[chosen], self._running[chosen] = False, True
        outcomes = [_flags(np.zeros((3, *group.size), np.bool_)) for group in self._groups]
        return self._result(batches, outcomes, np.zeros((3, len(chosen)), np.bool_))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        wanted = tensordict.get("_step", None)
        if wanted is not None and (self._running > to_array(wanted).reshape(-1)).any():
            raise VecEnvValueError(
                f'"_step" may leave out only copies whose games are over. {NO_COPY_STEPPED}'
            )
        refuse_waiting(self._handle, "TorchRL")
        self._stepper.send([group.read_actions(tensordict) for group in self._groups])
        batches = self._stepper.recv()
        outcomes, game = [], np.ones((3, len(self._running)), np.bool_)
        for group, batch in zip(self._groups, batches, strict=True):
            in_game = batch.facts.arrays.in_game
            if (
                batch.facts.lost
                and (mask := tensordict.get((group.name, "mask"), None)) is not None
            ):
                # A crashed copy used no action. In place, since a transform passes a shallow copy.
                mask[batch.facts.lost] = False
            # As in TorchRL's own wrapper, an agent that has left or not yet joined has every flag.
            absent = ~(in_game | batch.terminated | batch.truncated)
            terminated, truncated = batch.terminated | absent, batch.truncated | absent
            own = np.array([terminated | truncated, terminated, truncated]).reshape(3, *group.size)
            outcomes.append(_flags(own) | {"reward": batch.rewards.reshape(*group.size, 1)})
            game &= (own > in_game.reshape(group.size)).all(axis=2)
        done, terminated, truncated = game
        truncated |= done > terminated  # some were terminated, and time ran out for the others
        self._running = ~done
        for group, batch in zip(self._groups, batches, strict=True):
            if group.has_masks and any_set(batch.truncated):
                # Raises if a last mask is missing, where the row's own would allow everything.
                self.envs.action_masks(teams=group.name, final=True)
        return self._result(batches, outcomes, game)

    @classmethod
    def _complete_done(cls, done_spec: Composite, data: TensorDictBase) -> TensorDictBase:
        # Every result has all its flags, and TorchRL's search for missing ones takes a tenth of a
        # step.
        return data

    def _result(
        self, batches: Sequence[Batch], outcomes: Sequence[dict[Key, Any]], game: Flags
    ) -> TensorDictBase:
        """Put each group's observations with its outcome, under the state and the game's flags."""
        arrays = _flags(game)
        if self._state:
            state = self.envs.state()
            arrays |= {key: observed(leaf, state, self.batch_size) for key, leaf in self._state}
        entries = _tensors(arrays)
        for group, batch, outcome in zip(self._groups, batches, outcomes, strict=True):
            own = TensorDict(_tensors(group.observe(batch) | outcome), group.size, self.device)
            entries[group.name] = own
            if group.has_masks and isinstance(group.team.action.space, _SAMPLES_BY_MASK):
                spec = self.full_action_spec[group.name, "action"]  # which random actions come from
                spec.update_mask(own["action_mask"] | ~own["mask"][..., None])
        return TensorDict(entries, self.batch_size, self.device)


def _flags_spec(size: torch.Size) -> Composite:
    return Composite({key: bool_spec(*size, 1) for key in FLAGS}, shape=size)


def _flags(stacked: Flags) -> dict[Key, Any]:
    """Name the three flags along an array's first axis, and give each a last axis of 1."""
    return dict(zip(FLAGS, stacked[..., None], strict=True))


def _tensors(arrays: dict[Key, Any]) -> dict[Key, Any]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
