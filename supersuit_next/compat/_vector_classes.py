"""The classes of `supersuit.vector`, which differ only in how their copies are made."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from gymnasium import Space

from supersuit_next._core.arguments import brief, count
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.options import OLD_NAMES
from supersuit_next._vector import same_step
from supersuit_next._vector.constructors import pettingzoo_env_to_vec_env, start_engine
from supersuit_next._vector.protocol import handle_of
from supersuit_next._vector.sources import factories
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next.compat._shell import ListStep, Member, Shell, copies_in

_S = TypeVar("_S", bound=Shell)
Factories: TypeAlias = Iterable[Callable[[], Any]]
AnySpace: TypeAlias = Space[Any] | None

_OPTIONS: dict[str, Any] = {"autoreset_mode": "SameStep", OLD_NAMES: True}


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
        self.gym_env = handle_of(self.vector_env).local_env(0)


class ConcatVecEnv(Shell):
    """The copies that `vec_env_fns` make, in this process.

    Each function makes one copy: a parallel env, a Gymnasium env or a one-copy vector env. The
    spaces come from the copies, so as in SuperSuit `obs_space` and `act_space` are ignored.
    """

    def __init__(
        self, vec_env_fns: Factories, obs_space: AnySpace = None, act_space: AnySpace = None
    ) -> None:
        super().__init__(_start(_listed_factories(vec_env_fns), 0))

    @property
    def vec_envs(self) -> tuple[Member, ...]:
        """The copies. Each has `reset`, `step` and `render`, and its env as `par_env`."""
        return tuple(Member(self, copy) for copy in range(self.vector_env.num_copies))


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
        with same_step.closed_on_error(envs):
            counts = handle_of(envs).look("count each worker's copies", _size_of_share)
        sizes = dict(zip(shares, counts, strict=True))
        if max(sizes.values()) > 1:
            envs.close()
            sources = [partial(share.make, i) for share in shares for i in range(sizes[share])]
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

    def _steps_by_itself(self) -> bool:
        return False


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
        self._unused: dict[int, Any] = {}  # envs that the function has made, by index

    def make(self, index: int) -> Any:
        if index not in self._unused:
            made = self._function()  # left open, because its envs go on as our copies
            sources = copies_in(made)
            _Share.size = len(sources)
            if len(sources) == 1:
                return made
            if made.vector_env.num_workers:
                return factories(sources[index], 1, None, local=True)[0]()
            self._unused = dict(enumerate(sources))
            del made
            gc.collect()  # or it would seem to watch its envs, which keeps mpe2 from being batched
        return self._unused.pop(index)


def _size_of_share(copy: int, env: Any) -> int:
    return _Share.size
