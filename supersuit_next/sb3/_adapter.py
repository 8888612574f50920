"""Stable-Baselines3's `VecEnv`, with a row per agent per copy."""

from __future__ import annotations

import copy as copying
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, Unpack

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
    tile_images,
)

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import (
    VecEnvImportError,
    VecEnvTypeError,
    VecEnvValueError,
)
from supersuit_next._core.infos import unbatch_infos
from supersuit_next._core.options import Options, dict_per_copy
from supersuit_next._core.seeds import per_copy
from supersuit_next._core.spaces import MASKABLE, SpaceTree
from supersuit_next._core.stacks import (
    has_own,
    nearest,
    refuse_own_methods,
    unadapted,
    vector_layers,
)
from supersuit_next._policies.sides import sharing_rule
from supersuit_next._resume.state_dict import SavedStack, must_keep_observations
from supersuit_next._vector import same_step
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.protocol import handle_of, stepper_of
from supersuit_next._vector.selection import team_columns
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next.sb3 import _hook
from supersuit_next.sb3._steps import Adapter, Rows, Step
from supersuit_next.wrappers import RecordEpisodeStatistics

_hook.install()

_ROW_FACTS = ("agent_mask", "alive", "restarted")  # info keys about the row as it now is


def make_vec(
    env: EnvSource,
    num_copies: int = 1,
    *,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> SB3VecEnv:
    """Make a `VecEnv` from the arguments of `supersuit_next.make_vec`.

    The autoreset mode is SAME_STEP, and asking for another is an error. Each agent's episode ends
    with an `"episode"` info that leaves padding out, so SB3 logs `ep_rew_mean` with no `Monitor`.
    Gymnasium envs that are in a `Monitor` or `RecordEpisodeStatistics` keep its reports instead.
    """
    engine = start_engine(env, num_copies, num_workers, env_kwargs, same_step.options(options))
    envs = same_step.vector_env(engine)
    with same_step.closed_on_error(envs):
        recorders = (Monitor, gymnasium.wrappers.RecordEpisodeStatistics)
        monitored = any(any(handle_of(envs).has_wrapper(kind)) for kind in recorders)
        return SB3VecEnv(envs if monitored else RecordEpisodeStatistics(envs, game_key=None))


class SB3VecEnv(Adapter):
    """A same-step vector env of this library as a Stable-Baselines3 `VecEnv`.

    What SB3 calls an env is a row. Calls that take `indices` take rows, act once on each copy
    that those belong to, and answer per row. Every step's infos hold `"agent_mask"`.

    Over this adapter, SB3's models, its wrappers and `evaluate_policy` leave padding out. To make
    them do so, importing `supersuit_next.sb3` wraps some of SB3's functions. Over any other env
    those do what they always did.

    Args:
        envs: A `MultiAgentVecEnv` or a view of one team or seat, bare or under vector wrappers. For
            `"episode"` infos, put it in `wrappers.RecordEpisodeStatistics`.

    Attributes:
        vector_env: `envs`. Its `unwrapped` has the rest of the library's interface, such as
            `seeds`, `row_agents` and `state`. Step and reset only through the adapter.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        given, envs = envs, envs if isinstance(envs, VecEnv) else unadapted(envs)
        base = getattr(envs, "unwrapped", None)
        if not isinstance(base, MultiAgentVecEnv):
            raise VecEnvTypeError(
                f"Expected a vector env of this library, or a view of one team, got {brief(envs)}. "
                "For a parallel env or its factory, use sb3.make_vec. For what make_teams gives, "
                "use its view(team, opponents), and for turn-based games view(seat, opponents)."
            )
        same_step.require(base.autoreset_mode)
        self.vector_env = envs
        # A subclass of one of SuperSuit's classes may have masks of its own.
        self._mask_source = given if has_own(given, "action_masks") else envs
        self._base, self._handle, self._stepper = base, handle_of(base), stepper_of(envs)
        self._row_copies: list[int] = base.row_copies.tolist()
        self._width = len(base.possible_agents)
        layers = list(vector_layers(envs))
        recorders = [each for each in layers if isinstance(each, RecordEpisodeStatistics)]
        self._records_episodes = any(each.stats_key == "episode" for each in recorders)
        # Other people's wrappers may reuse their arrays.
        is_foreign = not all(f"{type(x).__module__}.".startswith("supersuit_next.") for x in layers)
        self._must_copy = is_foreign or not self._handle.settings.copy
        self._keeps_observations = must_keep_observations(envs)
        self._observations: Any = None  # the last, if a state needs them
        self._padding = SpaceTree(envs.single_observation_space).padding
        self._seed: int | list[int] | None = None
        self._copy_options: list[dict[str, Any] | None] | None = None
        self._for_hook = self._describe_rows()
        observation_space = envs.single_observation_space
        if isinstance(observation_space, gymnasium.spaces.Dict):  # VecNormalize edits it in place
            observation_space = copying.deepcopy(observation_space)
        super().__init__(envs.num_envs, observation_space, envs.single_action_space)
        self.metadata = {**envs.metadata, **self.metadata}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None, "_stepper": None, "_for_hook": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        envs = state["vector_env"]
        vars(self).update(state, _handle=handle_of(envs), _stepper=stepper_of(envs))
        self._for_hook = self._describe_rows()
        # Earlier releases' pickles lack these.
        self._mask_source = state.get("_mask_source", envs)
        self._keeps_observations = must_keep_observations(envs)
        self._observations = state.get("_observations")

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the next `reset`, as `reset(seed=seed)` would, and return each row's copy's seed.

        With None the seed comes from NumPy's global generator, as in SB3.
        """
        root = int(np.random.randint(2**31)) if seed is None else seed
        planned = self._plan_seed(root)
        seeds = per_copy(planned, self._base.num_copies)
        self._seed = planned
        return [seeds[copy] for copy in self._row_copies]

    def set_options(self, options: list[dict[Any, Any]] | dict[Any, Any] | None = None) -> None:
        """Choose the options of the next `reset` only.

        Args:
            options: A dict, or a list with one per row or one per copy. A copy is reset as a
                whole, so its rows must be given equal options.
        """
        if isinstance(options, list | tuple) and len(options) == self.num_envs:
            for row, copy in enumerate(self._row_copies):
                first = options[copy * self._width]
                if options[row] is not first and not data_equivalence(options[row], first, True):
                    raise VecEnvValueError(
                        f"The rows of copy {copy} are reset together, but got different options: "
                        f"{brief(first)} and {brief(options[row])}. Give them the same."
                    )
            options = options[:: self._width]
        read = dict_per_copy("options", options, self._base.num_copies)
        self._copy_options = [copying.deepcopy(each) or None for each in read]

    def reset(self) -> VecEnvObs:
        """Begin new games, and return the observations. The infos go to `reset_infos`."""
        self._stepper = stepper_of(self.vector_env)
        planned: dict[str, Any] = {"seed": self._seed, "options": self._copy_options}
        observations, infos = self.vector_env.reset(**planned)
        self._seed = self._copy_options = None
        if not isinstance(infos, Mapping):
            raise VecEnvTypeError(
                f"Expected the infos as a dict of arrays, got {brief(infos)}. Leave out "
                "DictInfoToList: SB3VecEnv makes the list itself."
            )
        self.reset_infos = unbatch_infos(infos, self.num_envs)
        self._for_hook.last_step = Step.after_reset(*self._handle.last_facts())
        return self._own(observations)

    def step_async(self, actions: NDArray[Any]) -> None:
        """Start a step. The caller may then reuse `actions`."""
        self._stepper.send((actions,))

    def step_wait(self) -> VecEnvStepReturn:
        """Return observations, rewards, dones and a dict per row, all the caller's to change.

        A row that is done has its last step's info, with `"terminal_observation"`. The infos of
        the game that begins then go to `reset_infos`.
        """
        (batch,) = self._stepper.recv()
        observations, rewards, terminated, truncated, _, facts, _ = batch
        dones = np.logical_or(terminated, truncated)
        self._for_hook.last_step = Step.after_step(batch, dones)
        infos, endings = same_step.split_infos(batch.infos, self.num_envs)
        for copy in facts.began:
            self._move_reset_infos(copy, infos, endings, facts.info_keys)
        for info in infos:
            info["TimeLimit.truncated"] = False
        for row in dones.nonzero()[0].tolist():
            # With done_signal="sticky" a padding row is done too, and has no ending.
            ending = endings.get(row) or same_step.Ending(self._padding(), {})
            info = infos[row]
            info.update(ending.info)
            info["terminal_observation"] = ending.observation
            # SB3 bootstraps from the last observation, so padding in its place must not count.
            unobserved = facts.arrays.unobserved[row]
            info["TimeLimit.truncated"] = bool(
                truncated[row] and not (terminated[row] or unobserved)
            )
        return self._own(observations), np.array(rewards, np.float32), dones, infos

    def state_dict(self) -> dict[str, Any]:
        """The state of all inside the adapter, as in `MultiAgentVecEnv.state_dict`."""
        return SavedStack(self.vector_env, self._observations).state_dict()

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> tuple[VecEnvObs, list[dict[str, Any]]]:
        """Go on from a `state_dict`, and return the observations and an info for each row.

        Any `seed` or options that wait for the next `reset` are dropped, such as the seed that SB3
        gives as it makes or loads a model. `load_checkpoint` also loads the model.
        """
        loaded = SavedStack(self.vector_env).load_state_dict(state, on_mismatch=on_mismatch)
        self._seed = self._copy_options = None
        self._stepper = stepper_of(self.vector_env)
        self._for_hook.last_step = Step.after_reset(*self._handle.last_facts())
        return self._own(loaded[0]), unbatch_infos(loaded[1], self.num_envs)

    def getattr_recursive(self, name: str) -> Any:
        """The attribute, for an SB3 wrapper that lacks it. A state would leave the wrapper out."""
        if name in ("state_dict", "load_state_dict"):
            return partial(_refuse_forwarding, name)
        return getattr(self, name)

    def close(self) -> None:
        """Close every copy once. Calling it again does nothing."""
        self.vector_env.close()

    def has_attr(self, attr_name: str) -> bool:
        """Whether every copy has the attribute. `"action_masks"` needs only maskable actions."""
        if attr_name == "action_masks":
            return isinstance(self.action_space, MASKABLE)
        return attr_name == "render_mode" or self._handle.has_attribute(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The attribute of each row's copy, found through its wrappers. It is never called."""
        if attr_name == "render_mode":  # every VecEnvWrapper asks, and an env need not have one
            return [self.vector_env.render_mode for _ in self._rows(indices)]
        return self._ask_copies(partial(self._base.get_attr, attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set the attribute on the rows' copies, which other rows may share. It must exist."""
        copies = {self._row_copies[row] for row in self._rows(indices)}
        self._base.set_attr(attr_name, value, sorted(copies))

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        """Call a method once on each of the rows' copies, and give each row its copy's result.

        `"action_masks"` is the exception: each row gets its own agent's mask, for MaskablePPO.
        """
        if method_name == "action_masks" and not (method_args or method_kwargs):
            masks = np.asarray(nearest(self._mask_source, "action_masks")())
            return list(masks[self._rows(indices)])
        call = partial(self._base.call, method_name, *method_args, **method_kwargs)
        return self._ask_copies(call, indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Whether each row's copy is in such a wrapper.

        `Monitor` counts as present where there are `"episode"` infos, which is what SB3 means by
        asking. So `evaluate_policy` reports those, and not padding or normalised rewards.
        """
        rows = self._rows(indices)
        if wrapper_class is Monitor and self._records_episodes:
            return [True] * len(rows)
        wrapped = self._handle.has_wrapper(wrapper_class)
        return [wrapped[row] for row in rows]

    def get_images(self) -> Sequence[NDArray[Any] | None]:
        """A frame per row. Each copy is rendered once, and its rows share that frame."""
        if self.render_mode != "rgb_array":
            warnings.warn(
                f"There are no images, because the render mode is {self.render_mode!r}. Make the "
                'env with render_mode="rgb_array".',
                stacklevel=2,
            )
            return [None] * self.num_envs
        frames: Any = self.vector_env.render()
        return list(frames)

    def render(self, mode: str | None = None) -> NDArray[Any] | None:
        """Render as SB3 does. An `"rgb_array"` image has one tile per copy, not per row."""
        if self.render_mode == "rgb_array" and mode in (None, "rgb_array"):
            frames: Any = self.get_images()
            return tile_images(frames[:: self._width])
        try:
            return super().render(mode)
        except Exception as error:  # SB3 shows the frames of an "rgb_array" env with OpenCV
            absent = isinstance(error, ImportError) and error.name == "cv2"
            if absent or (type(error).__module__ == "cv2" and "not implemented" in str(error)):
                raise VecEnvImportError(
                    "SB3 shows frames in an OpenCV window, but OpenCV is missing or headless, as "
                    "the image extra's is. Run: pip uninstall opencv-python-headless opencv-python"
                    ' && pip install opencv-python. Or make the env with render_mode="human".'
                ) from error
            raise

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.vector_env!r})"

    def _plan_seed(self, seed: int) -> int | list[int]:
        """The `seed` argument of the vector env's `reset`."""
        return seed

    def _describe_rows(self) -> Rows:
        rule = self._handle.grouping or sharing_rule(self._handle.settings)  # a view has one team
        teams = team_columns(self._base.possible_agents, rule)
        team_at = {column: team for team, columns in teams.items() for column in columns}
        by_row = [team_at[row % self._width] for row in range(self.vector_env.num_envs)]
        return Rows(self._width, by_row if len(teams) > 1 else None, Step.before_any(len(by_row)))

    def _own(self, observations: VecEnvObs) -> VecEnvObs:
        """SB3 keeps observations by reference until after the next step."""
        if self._keeps_observations:
            self._observations = copying.deepcopy(observations)
        return copying.deepcopy(observations) if self._must_copy else observations

    def _move_reset_infos(
        self,
        copy: int,
        infos: list[dict[str, Any]],
        endings: dict[int, same_step.Ending],
        from_env: tuple[str, ...],
    ) -> None:
        """The copy has begun a game, so the keys `from_env` in its infos are from that reset.

        Every row is left with the seed of the game that ended, even if its agent left earlier.
        """
        rows = range(copy * self._width, (copy + 1) * self._width)
        last = next((endings[row].info for row in rows if row in endings), {})
        seed = {"episode_seed": last["episode_seed"]} if "episode_seed" in last else {}
        for row in rows:
            info = self.reset_infos[row] = infos[row]
            reports = {key: info.pop(key) for key in list(info) if key not in from_env}  # wrappers'
            infos[row] = {key: info[key] for key in _ROW_FACTS if key in info}
            infos[row] |= seed | reports

    def _rows(self, indices: VecEnvIndices) -> list[int]:
        rows = range(self.num_envs)
        if indices is None:
            return list(rows)
        try:
            return [
                rows[i] for i in ([indices] if isinstance(indices, int | np.integer) else indices)
            ]
        except (IndexError, TypeError):
            raise VecEnvValueError(
                f"Expected indices to be rows, from 0 to {self.num_envs - 1}, got {brief(indices)}."
            ) from None

    def _ask_copies(self, ask: Callable[..., tuple[Any, ...]], indices: VecEnvIndices) -> list[Any]:
        """Ask each of the rows' copies once, and give each row its copy's answer."""
        row_copies = [self._row_copies[row] for row in self._rows(indices)]
        copies = list(dict.fromkeys(row_copies))
        answers = dict(zip(copies, ask(copies=copies), strict=True))
        return [answers[copy] for copy in row_copies]


def _refuse_forwarding(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise VecEnvTypeError(
        f"An SB3 wrapper such as VecNormalize only forwards {name}() to the adapter, so its own "
        "state would be left out. Use sb3.save_checkpoint and sb3.load_checkpoint, which cover it. "
        f"Or save the wrapper yourself, and call envs.unwrapped.{name}() for what is under it."
    )


@unadapted.register
def _under_the_adapter(envs: SB3VecEnv) -> Any:
    refuse_own_methods(envs, "a vector wrapper under the adapter")
    return envs.vector_env
