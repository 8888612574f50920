"""Each way of stepping some copies, as a function that does one step of them all.

Every rival keeps its last result until the next has come, as a training loop does, and cycles
through the same random actions, which are drawn in advance.
"""

import itertools
import warnings
from contextlib import ExitStack

import numpy as np

import supersuit_next as sn


class Rivals(ExitStack):
    """Makes the rivals for one env, and closes them all on exit.

    With `reads_masks`, ours also calls `action_masks()` after each step, as MaskablePPO does. The
    others have no such method, so they only step, and leave the masks in their infos.
    """

    def __init__(self, factory, copies, *, reads_masks=False):
        super().__init__()
        self._reads_masks = reads_masks
        self._factory, self._copies = factory, copies
        env = factory()
        self._agents = env.possible_agents
        space = env.action_space(self._agents[0])
        space.seed(0)
        rows = copies * len(self._agents)
        self._actions = [np.array([space.sample() for _ in range(rows)]) for _ in range(32)]
        env.close()

    def bare(self):
        """A loop over the envs that batches nothing, and keeps nothing."""
        envs = [self._factory() for _ in range(self._copies)]
        for seed, env in enumerate(envs):
            env.reset(seed=seed)
            self.callback(env.close)
        batches = itertools.cycle(
            [dict(zip(self._agents, own, strict=True)) for own in np.split(batch, self._copies)]
            for batch in self._actions
        )

        def step():
            for env, actions in zip(envs, next(batches), strict=True):
                if len(env.agents) < len(actions):
                    actions = {agent: actions[agent] for agent in env.agents}
                env.step(actions)
                if not env.agents:
                    env.reset()

        return step

    def ours(self, **options):
        """`make_vec`. Results belong to the caller, unless the options say otherwise."""
        envs = sn.make_vec(self._factory, self._copies, **options)
        step = self.stepping(envs)
        return (lambda: (step(), envs.action_masks())) if self._reads_masks else step

    def supersuit(self, num_cpus=0, wrap=lambda env: env, library=None):
        """SuperSuit's usual two calls, around `wrap(env)`. `library` may replace SuperSuit."""
        if library is None:
            import supersuit as library
        one = library.pettingzoo_env_to_vec_env_v1(wrap(self._factory()))
        return self.stepping(library.concat_vec_envs_v1(one, self._copies, num_cpus=num_cpus))

    def pufferlib(self):
        """PufferLib's serial backend, whose results are views of its buffers."""
        with warnings.catch_warnings(action="ignore"):
            import pufferlib.emulation
            import pufferlib.vector

        def make(buf=None, seed=0):
            return pufferlib.emulation.PettingZooPufferEnv(self._factory(), buf=buf, seed=seed)

        serial = pufferlib.vector.Serial
        return self.stepping(pufferlib.vector.make(make, backend=serial, num_envs=self._copies))

    def stepping(self, envs):
        """Any vector env with Gymnasium's `reset` and `step`."""
        self.callback(envs.close)
        last = [envs.reset(seed=0)]
        actions = itertools.cycle(self._actions)

        def step():
            last[0] = envs.step(next(actions))

        return step
