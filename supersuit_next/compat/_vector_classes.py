"""The classes of `supersuit.vector`: our vector env behind SuperSuit's interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from supersuit_next._api import interface, same_step
from supersuit_next._api.constructors import pettingzoo_env_to_vec_env, start_engine
from supersuit_next._api.copies import StaysOpen
from supersuit_next._api.sources import factories
from supersuit_next._api.vector_env import MultiAgentVecEnv, Seed, StepResult
from supersuit_next._data.infos import InfoBatch
from supersuit_next._envs.building import unwrap
from supersuit_next._util.arguments import brief, count, is_users, refuse_own_methods
from supersuit_next._util.copying import own_copy
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError, notify
from supersuit_next._util.options import OLD_NAMES, ResetOptions
from supersuit_next._util.seeding import per_copy
from supersuit_next.compat._subclasses import own_methods, warn_of_skipped

_S = TypeVar("_S", bound="Shell")
Factories: TypeAlias = Iterable[Callable[[], Any]]
AnySpace: TypeAlias = Space[Any] | None
Infos: TypeAlias = list[dict[str, Any]]
ListStep: TypeAlias = tuple[Any, NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], Infos]

_OPTIONS: dict[str, Any] = {"autoreset_mode": "SameStep", OLD_NAMES: True}
_HOOKS = frozenset({"concat_obs", "concatenate_actions"})  # through which SuperSuit's classes batch


class Shell(StaysOpen, VectorEnv[Any, Any, NDArray[Any]]):
    """SuperSuit's contract: unbatched spaces, same-step resets, a list of infos, seeds `s + i`.

    Attributes:
        vector_env: The `MultiAgentVecEnv` inside, for `call`, `get_attr`, `seeds` and the like.
    """

    _lent_an_env = False  # which the script may then have changed

    def __init__(self, vector_env: MultiAgentVecEnv, sources: Sequence[Any] = ()) -> None:
        self.vector_env = vector_env
        self._sources = list(sources) if vector_env.num_copies > 1 else []
        self.num_envs = vector_env.num_envs
        self.observation_space = self.single_observation_space = vector_env.single_observation_space
        self.action_space = self.single_action_space = vector_env.single_action_space
        self.metadata = vector_env.metadata
        self.render_mode = vector_env.render_mode
        self._actions: Any = None
        if hooks := _HOOKS.intersection(own_methods(self)):
            notify(
                f"This {type(self).__name__} has its own {min(hooks)}(), which is never called. "
                "Move that into a wrapper of the parallel env."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("par_env", "gym_env") and vars(self).get(name, value) is not value:
            notify(
                f"Replacing {name} does not change the env that is stepped. Wrap or replace the "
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
        return interface.frames(self.vector_env, 0)[0]

    def close_extras(self, **kwargs: Any) -> None:
        """Close each copy once, and end the workers."""
        self.vector_env.close(**kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: None = None) -> list[bool]:
        """For each row: whether its copy is in such a wrapper. `indices` is ignored."""
        return interface.rows_wrapped(self.vector_env, wrapper_class)

    def _steps_by_itself(self) -> bool:
        """Whether `step_wait` must call a subclass's `step`, as SuperSuit's does."""
        return is_users(self, "step") and not isinstance(self, ProcConcatVec)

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
            # Whoever bootstraps at a time limit must not take padding for an observation.
            unobserved = interface.unobserved(envs)[first : first + rows] & ~terminated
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

    # So that a method that is set on it is an error, rather than skipped.
    __slots__ = (
        "_copy",
        "_envs",
        "_rows",
        "_whole",
        "action_space",
        "metadata",
        "num_envs",
        "observation_space",
        "render_mode",
    )

    def __init__(self, whole: Shell, copy: int) -> None:
        self._whole, self._envs, self._copy = whole, whole.vector_env, copy
        self._rows = np.flatnonzero(self._envs.row_copies == copy)
        self.num_envs = len(self._rows)
        self.observation_space, self.action_space = whole.observation_space, whole.action_space
        self.metadata, self.render_mode = whole.metadata, whole.render_mode

    @property
    def par_env(self) -> Any:
        """The copy's env."""
        self._whole._lent_an_env = True  # noqa: SLF001
        return interface.local_env(self._envs, self._copy)

    gym_env = par_env

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Infos]:
        """Begin a new game in this copy. If the others have had none yet, they begin one too."""
        envs, own = self._envs, slice(self._rows[0], self._rows[-1] + 1)
        if envs.num_copies > 1 and not interface.result_count(envs):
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
        return interface.frames(self._envs, self._copy)[0]


def _some_rows(space: Space[Any], batch: Any, rows: slice) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _some_rows(part, batch[key], rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_some_rows(*pair, rows) for pair in zip(space, batch, strict=True))
    return batch[rows]


@interface.unadapted.register
def _without_shell(shell: Shell) -> MultiAgentVecEnv:
    refuse_own_methods(shell, "a wrapper of the parallel env")
    return shell.vector_env


def _to_clone(shell: Shell) -> MultiAgentVecEnv:
    envs = _without_shell(shell)
    warn_of_skipped(shell, "its copies", "a wrapper of the parallel env")
    return envs


@unwrap.register
def _only_copy(shell: Shell) -> tuple[Any, dict[str, Any]]:
    env, options = unwrap(_to_clone(shell))
    del options["autoreset_mode"]  # the user did not choose it, so it is not passed on
    return env, options


class MarkovVectorEnv(Shell):
    """One parallel env, that very instance, with a row per agent.

    Args:
        par_env: The env.
        black_death: Has no effect: the rows of absent agents always hold padding.
    """

    def __init__(self, par_env: Any, black_death: bool = False) -> None:
        super().__init__(pettingzoo_env_to_vec_env(par_env, **_OPTIONS))
        self.par_env = par_env
        self.black_death = black_death


class SingleVecEnv(Shell):
    """The Gymnasium env that the one function in `gym_env_fns` makes, as one row."""

    def __init__(self, gym_env_fns: Factories, *args: Any) -> None:
        functions = _listed_factories(gym_env_fns)
        if len(functions) != 1:
            raise VecEnvValueError(
                f"Expected one factory, got {len(functions)}. For several, use ConcatVecEnv."
            )
        super().__init__(_start(functions, 0))
        self.gym_env = interface.local_env(self.vector_env, 0)


class ConcatVecEnv(Shell):
    """The copies that `vec_env_fns` make, in this process.

    Each function makes one copy: a parallel env, a Gymnasium env or a one-copy vector env. The
    spaces come from the copies, so as in SuperSuit `obs_space` and `act_space` are ignored.
    """

    def __init__(
        self, vec_env_fns: Factories, obs_space: AnySpace = None, act_space: AnySpace = None
    ) -> None:
        functions = _listed_factories(vec_env_fns)
        super().__init__(_start(functions, 0), functions)

    @property
    def vec_envs(self) -> list[Member]:
        """The copies. Each has `reset`, `step` and `render`, and its env as `par_env`."""
        return [Member(self, copy) for copy in range(self.vector_env.num_copies)]


class ProcConcatVec(Shell):
    """The copies that `vec_env_constrs` make, on as many workers as there are functions.

    The functions are called only on the workers. If one makes a `ConcatVecEnv` of several copies,
    the workers are started a second time, now that their shares are known.

    Args:
        vec_env_constrs: The functions.
        observation_space: Ignored, because the spaces come from the copies.
        action_space: Likewise.
        tot_num_envs: The number of rows, which is checked.
        metadata: Added to that of the first copy.
    """

    def __init__(
        self,
        vec_env_constrs: Factories,
        observation_space: Space[Any],
        action_space: Space[Any],
        tot_num_envs: int,
        metadata: Mapping[str, Any],
    ) -> None:
        shares = [_Share(function) for function in _listed_factories(vec_env_constrs)]
        sources = [partial(share.make, 0) for share in shares]
        envs = _start(sources, len(shares))
        if envs.num_envs != tot_num_envs:
            with envs:
                sizes = zip(shares, interface.look(envs, _size_of_share), strict=True)
            sources = [partial(share.make, i) for share, size in sizes for i in range(size)]
            envs = _start(sources, len(shares))
        super().__init__(envs, sources)
        with same_step.closed_on_error(self.vector_env):
            self.metadata = {**self.metadata, **dict(metadata)}
            if self.num_envs != tot_num_envs:
                raise VecEnvValueError(
                    f"tot_num_envs is {tot_num_envs}, but the copies have {self.num_envs} rows in "
                    "all. Pass that number."
                )

    def step(self, actions: Any) -> ListStep:  # type: ignore[override]
        """Call `step_async` and `step_wait`, which a subclass may override, as in SuperSuit."""
        self.step_async(actions)
        return self.step_wait()


def MakeCPUAsyncConstructor(max_num_cpus: int) -> Callable[..., ConcatVecEnv | ProcConcatVec]:
    """A function with `ConcatVecEnv`'s arguments that uses so many workers. 0 and 1 use none."""
    if count("max_num_cpus", max_num_cpus, least=0) <= 1:
        return ConcatVecEnv

    def constructor(
        env_fn_list: Factories, obs_space: AnySpace = None, act_space: AnySpace = None
    ) -> ProcConcatVec:
        return shell_of(ProcConcatVec, _listed_factories(env_fn_list), max_num_cpus)

    return constructor


def shell_of(kind: type[_S], sources: Sequence[Any], num_workers: int) -> _S:
    """An instance with a copy for each source, whatever the class's own arguments are."""
    shell = kind.__new__(kind)
    Shell.__init__(shell, _start(sources, num_workers), sources)
    return shell


def consecutive_seeds(seed: int | np.integer[Any], num_copies: int) -> list[int]:
    """SuperSuit's seed for each copy."""
    per_copy(seed, 1)  # refuses what is no seed
    return list(range(int(seed), int(seed) + num_copies))


def copies_in(env: Any) -> list[Any]:
    """What to make each of the copies in `env` from: itself, unless it holds several."""
    if isinstance(env, Shell) and env.vector_env.num_copies > 1:
        ways = interface.edited_by(_to_clone(env)) + ["vec_envs"] * env._lent_an_env  # noqa: SLF001
        if ways:
            notify(
                f"The copies of this {type(env).__name__} are made again from their sources, so "
                f"whatever was changed through {' or '.join(ways)} is lost. Pass a function that "
                "builds one env and changes it, or change the copies of the result."
            )
        return list(env._sources)  # noqa: SLF001 (this module's own)
    return [env]


def _start(sources: Sequence[Any], num_workers: int) -> MultiAgentVecEnv:
    return same_step.vector_env(start_engine(list(sources), 1, num_workers, None, _OPTIONS))


def _listed_factories(functions: Any) -> list[Any]:
    listed = list(functions) if isinstance(functions, Iterable) else []
    if not listed or not all(map(callable, listed)):
        raise VecEnvTypeError(
            f"Expected a list of functions that each make an env, got {brief(functions)}. For "
            "clones of an env, use concat_vec_envs_v1."
        )
    return listed


class _Share:
    """Makes the copies of one of `ProcConcatVec`'s functions, on their worker."""

    size = 0  # in a worker: how many copies the function that it last called makes

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._sources: list[Any] = []

    def make(self, index: int) -> Any:
        if not self._sources:
            made = self._function()  # left open, because its envs may be the very sources
            sources = copies_in(made)
            _Share.size = len(sources)
            if len(sources) == 1:
                return made
            self._sources = sources
        return factories(self._sources[index], 1, None, local=True)[0]()


def _size_of_share(copy: int, env: Any) -> int:
    return _Share.size
