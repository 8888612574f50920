"""Our vector env behind SuperSuit's interface: the whole of it, and one copy."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from supersuit_next._core.batch import StepResult
from supersuit_next._core.copying import own_copy
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.seeds import per_copy
from supersuit_next._core.stacks import is_users, refuse_own_methods, unadapted
from supersuit_next._envs.building import unwrap
from supersuit_next._vector import same_step
from supersuit_next._vector.copies import StaysOpen
from supersuit_next._vector.protocol import Seed, handle_of
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next.compat._subclasses import own_methods, refuse_skipped

Infos: TypeAlias = list[dict[str, Any]]
ListStep: TypeAlias = tuple[Any, NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], Infos]

# SuperSuit's classes batch through these methods. Ours do not, so an override is refused.
_HOOKS = frozenset({"concat_obs", "concatenate_actions"})
# These methods would be called on each clone of a vector env. We clone only the env inside it.
_RUN_ON_COPIES = frozenset({"render", "close", "close_extras", "env_is_wrapped", "action_masks"})


class Shell(StaysOpen, VectorEnv[Any, Any, NDArray[Any]]):
    """SuperSuit's contract: unbatched spaces, same-step resets, a list of infos, seeds `s + i`.

    Attributes:
        vector_env: The `MultiAgentVecEnv` inside, for `call`, `get_attr`, `seeds` and the like.
    """

    def __init__(self, vector_env: MultiAgentVecEnv, sources: Sequence[Any] = ()) -> None:
        self.vector_env = vector_env
        self._sources = list(sources) if vector_env.num_workers else []
        self.num_envs = vector_env.num_envs
        self.observation_space = self.single_observation_space = vector_env.single_observation_space
        self.action_space = self.single_action_space = vector_env.single_action_space
        self.metadata = vector_env.metadata
        self.render_mode = vector_env.render_mode
        self._actions: Any = None
        if hooks := _HOOKS.intersection(own_methods(self)):
            if vector_env.num_workers:
                vector_env.close()
            raise VecEnvTypeError(
                f"This {type(self).__name__} has its own {min(hooks)}(), which would never be "
                "called. Move that into a wrapper of the parallel env."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("par_env", "gym_env") and vars(self).get(name, value) is not value:
            raise VecEnvAttributeError(
                f"Replacing {name} would not change the env that is stepped. Wrap or replace the "
                "env before it is made into a vector env."
            )
        super().__setattr__(name, value)

    def reset(  # type: ignore[override]
        self, seed: Seed = None, options: ResetOptions = None
    ) -> tuple[Any, Infos]:
        """Begin new games. Copy `i` gets `seed + i`, wherever it runs."""
        if isinstance(seed, int | np.integer):
            seed = consecutive_seeds(seed, self.vector_env.num_copies)
        observations, infos = self.vector_env.reset(seed=seed, options=options)
        return observations, self._listed(infos, self.num_envs)

    def step(self, actions: Any) -> ListStep:  # type: ignore[override]
        """Step every copy, and reset those whose game ends.

        The info of an agent that finishes has `"terminal_observation"`, and also the keys of the
        reset that follows. If those replace any of its own, `"final_info"` has all its own. A row
        that holds padding has `"agent_mask": False`.
        """
        return self._converted(self.vector_env.step(actions))

    def step_async(self, actions: Any) -> None:
        """Start a step."""
        if self._steps_by_itself():
            self._actions = own_copy(actions)
        else:
            self.vector_env.step_async(actions)

    def step_wait(self) -> ListStep:
        """Wait for the step that `step_async` started, and return what `step` does."""
        if self._steps_by_itself():
            return self.step(self._actions)
        return self._converted(self.vector_env.step_wait())

    def render(self) -> Any:
        """Render the first copy."""
        return handle_of(self.vector_env).frames(0)[0]

    def close_extras(self, **kwargs: Any) -> None:
        """Close each copy once, and end the workers."""
        self.vector_env.close(**kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: None = None) -> list[bool]:
        """For each row: whether its copy is in such a wrapper. `indices` is ignored."""
        return handle_of(self.vector_env).has_wrapper(wrapper_class)

    def _steps_by_itself(self) -> bool:
        """Whether `step_wait` must call a subclass's `step`, as SuperSuit's does."""
        return is_users(self, "step")

    def _converted(self, result: StepResult, first_row: int = 0) -> ListStep:
        infos = self._listed(result[4], len(result[1]), first_row, result[2])
        return (*result[:4], infos)

    def _listed(self, batch: InfoBatch, rows: int, first: int = 0, terminated: Any = ()) -> Infos:
        live = batch.pop("agent_mask")
        del batch["_agent_mask"]
        infos, endings = same_step.split_infos(batch, rows)
        if endings:
            envs = self.vector_env
            plays_on = live & ~envs.game_began[envs.row_copies[first : first + rows]]
            # A learner bootstraps from a truncated agent's last observation, so if that is only
            # padding, the info leaves it out.
            (facts,) = handle_of(envs).last_facts()
            unobserved = facts.arrays.unobserved[first : first + rows] & ~terminated
        for row, (observation, last) in endings.items():
            if not plays_on[row]:
                lost = {} if last.keys().isdisjoint(infos[row]) else {"final_info": last}
                final = {} if unobserved[row] else {"terminal_observation": observation}
                infos[row] = {**last, **final, **infos[row], **lost}
        for row in np.flatnonzero(~live).tolist():
            infos[row]["agent_mask"] = False
        return infos


class Member:
    """One copy of a `ConcatVecEnv`, which can be reset, stepped and rendered by itself."""

    def __init__(self, whole: Shell, copy: int) -> None:
        self._whole, self._envs, self._copy = whole, whole.vector_env, copy
        self._rows = np.flatnonzero(self._envs.row_copies == copy)

    def __getattr__(self, name: str) -> Any:
        if name in ("observation_space", "action_space", "metadata", "render_mode"):
            return getattr(self._whole, name)
        raise AttributeError(f"A member of vec_envs has no {name!r}. Its env is its par_env.")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise VecEnvAttributeError(
                f"Cannot set {name} on a member of vec_envs, which the vector env does not go "
                "through. Set it on the member's par_env, or wrap the env before it is made into "
                "a vector env."
            )
        super().__setattr__(name, value)

    @property
    def num_envs(self) -> int:
        """Its rows."""
        return len(self._rows)

    @property
    def par_env(self) -> Any:
        """The copy's env."""
        return handle_of(self._envs).local_env(self._copy)

    gym_env = par_env

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Infos]:
        """Begin a new game in this copy. If the others have had none yet, they begin one too."""
        envs, own = self._envs, slice(self._rows[0], self._rows[-1] + 1)
        if envs.num_copies > 1 and not handle_of(envs).num_results:
            envs.reset()
        seeds = None if seed is None else [seed] * envs.num_copies
        options = {**(options or {}), "reset_mask": envs.row_copies == self._copy}
        observations, infos = Shell.reset(self._whole, seeds, options)
        return _some_rows(self.observation_space, observations, own), infos[own]

    def step(self, actions: Any) -> ListStep:
        """Step this copy alone."""
        self._envs.send(actions, self._rows)
        return self._whole._converted(self._envs.recv()[:5], self._rows[0])  # noqa: SLF001

    def render(self) -> Any:
        """Render this copy."""
        return handle_of(self._envs).frames(self._copy)[0]


def _some_rows(space: Space[Any], batch: Any, rows: slice) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _some_rows(part, batch[key], rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_some_rows(*pair, rows) for pair in zip(space, batch, strict=True))
    return batch[rows]


@unadapted.register
def _without_shell(shell: Shell) -> MultiAgentVecEnv:
    refuse_own_methods(shell, "a wrapper of the parallel env")
    return shell.vector_env


def _to_clone(shell: Shell) -> MultiAgentVecEnv:
    envs = _without_shell(shell)
    # Any other method of a subclass needs no check, since calling it on a copy raises an error.
    refuse_skipped(shell, sorted(_RUN_ON_COPIES.intersection(own_methods(shell))), "its copies")
    return envs


@unwrap.register
def _only_copy(shell: Shell) -> tuple[Any, dict[str, Any]]:
    env, options = unwrap(_to_clone(shell))
    del options["autoreset_mode"]  # the user did not choose it, so it is not passed on
    return env, options


def consecutive_seeds(seed: int | np.integer[Any], num_copies: int) -> list[int]:
    """SuperSuit's seed for each copy."""
    per_copy(seed, 1)  # refuses what is no seed
    return list(range(int(seed), int(seed) + num_copies))


def copies_in(env: Any) -> list[Any]:
    """One source for each copy in `env`.

    That is `env` itself if it has one copy. Otherwise the sources are the envs inside it or, if
    those are on workers, whatever they were made from.
    """
    if not isinstance(env, Shell) or env.vector_env.num_copies == 1:
        return [env]
    envs = _to_clone(env)
    if not envs.num_workers:
        return [handle_of(envs).local_env(copy) for copy in range(envs.num_copies)]
    if handle_of(envs).is_edited:
        raise VecEnvTypeError(
            f"The copies of this {type(env).__name__} are on workers, so they cannot be cloned "
            "with what was changed through set_attr or call. Pass a function that builds one env "
            "and changes it, or change the copies of the result."
        )
    return list(env._sources)  # noqa: SLF001 (this module's own)
