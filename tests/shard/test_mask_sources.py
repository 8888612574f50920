"""Masks are found wherever an env keeps them, and are those of the last result."""

import os
import signal
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, aec_to_parallel, parallel_to_aec

import supersuit_next as sn
from tests.engine.faults.helpers import assert_gone
from tests.reference import MODES
from tests.toys import Toy

SCRATCH = np.zeros((3, 4), np.int8)  # shared by all the copies of a process
MASK = spaces.Box(0, 1, (4,), np.int8)
SPACES = {
    "observation": spaces.Dict(x=spaces.Discrete(2), action_mask=MASK),
    "deep": spaces.Tuple([spaces.Dict(action_mask=MASK)]),
    "undeclared": spaces.Dict(x=spaces.Discrete(2)),
}
IN_RESULTS = [*SPACES, "info", "plural", "beside infos", "beside observations"]
IN_ENV = ["dict method", "stacked method", "method of an agent", "attribute"]


class Keeper(Toy):
    def __init__(self, where, render_mode=None):
        super().__init__(3, (3, 5), "random", SPACES.get(where), render_mode=render_mode)
        self.where, self.shift = where, 0
        if where == "dict method":
            self.action_masks = self.draw
        elif where == "stacked method":
            self.action_masks = lambda: self.draw() and SCRATCH
        elif where == "method of an agent":
            self.action_mask = lambda agent: self.draw()[agent]

    def legal(self):
        return [(int(self.score) + self.t + self.shift + place) % 4 for place in range(3)]

    def draw(self):
        SCRATCH[:] = np.eye(4)[self.legal()]
        return dict(zip(self.possible_agents, SCRATCH, strict=True))

    def pid(self):
        return os.getpid()

    def render(self):
        SCRATCH[:] = 1

    def reset(self, seed=None, options=None):
        return self.add_masks(*super().reset(seed, options))

    def step(self, actions):
        return self.add_masks(*super().step(actions))

    def add_masks(self, *result):
        observations, infos, masks = result[0], result[-1], self.draw()
        for agent in infos:
            if self.where == "deep":
                observations[agent] = ({"action_mask": masks[agent]},)
            elif self.where in SPACES:
                observations[agent]["action_mask"] = masks[agent]
            elif self.where in ("info", "plural"):
                infos[agent]["action_mask" + "s" * (self.where == "plural")] = masks[agent]
        if self.where.startswith("beside"):
            (infos if self.where == "beside infos" else observations)["action_mask"] = masks
        if self.where == "attribute":
            self.action_masks = {agent: mask.copy() for agent, mask in masks.items()}
        return result


def expected(envs, infos, truncated=False):
    one_hot = np.eye(4, dtype=bool)[np.concatenate(envs.call("legal"))]
    return (one_hot | ~(infos["agent_mask"] | truncated)[:, None]).tolist()


def play(envs, first_asked):
    """Return how many padding rows were seen."""
    infos, padding, last = envs.reset(seed=0)[1], 0, False
    for step in range(14):
        if envs.autoreset_mode.value == "Disabled" and envs.game_ended.sum() > 1:
            over = ~infos["agent_mask"].reshape(-1, 3).any(axis=1)
            infos = envs.reset(options={"reset_mask": over[envs.row_copies]})[1]
            last = last & ~over[envs.row_copies]
        if step >= first_asked:
            envs.render()
            masks = envs.action_masks()
            assert masks.tolist() == expected(envs, infos, last)
            masks[:] = False
            padding += np.count_nonzero(~infos["agent_mask"])
        *_, truncated, infos = envs.step([0] * envs.num_envs)
        last = truncated & (envs.autoreset_mode.value != "SameStep")
    return padding


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("where", IN_RESULTS + IN_ENV)
def test_every_place_for_a_mask(where, mode):
    for first_asked in (0, 2):
        envs = sn.make_vec(lambda: BaseParallelWrapper(Keeper(where)), 4, autoreset_mode=mode)
        assert play(envs, first_asked)


@pytest.mark.parametrize("where", ["info", "dict method"])
def test_masks_in_use_need_no_worker(workers, where):
    options = {"autoreset_mode": "SameStep", "reseed_episodes": True, **workers}
    with sn.make_vec(partial(Keeper, where), 4, **options) as envs:
        assert play(envs, 1)
        wanted, pids = expected(envs, envs.reset(seed=5)[1]), set(envs.call("pid"))
        envs.reset(seed=5)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert_gone(pids)
        assert envs.action_masks().tolist() == wanted


def test_a_method_is_asked_again_after_the_env_is_changed(backend):
    with sn.make_vec(partial(Keeper, "dict method"), 2, **backend) as envs:
        infos = envs.reset(seed=0)[1]
        before = envs.action_masks().tolist()
        envs.set_attr("shift", 1, copies=1)
        assert before != envs.action_masks().tolist() == expected(envs, infos)


def test_first_ready_stepping_gives_each_copy_its_own_masks(workers):
    with sn.make_vec(partial(Keeper, "info"), 4, **workers) as envs:
        envs.reset(seed=0)
        envs.send([0] * 12)
        for _ in range(20):
            *_, truncated, infos, rows = envs.recv(1)
            masks, live = envs.action_masks(rows[0] // 3), infos["agent_mask"]
            assert masks[~live & ~truncated].all()
            assert not live.any() or (masks == infos["action_mask"])[live].all()
            envs.send([0] * 3, rows)


def test_the_movers_mask_is_not_taken_for_everyones():
    class Turns(BaseWrapper):
        def action_mask(self):
            return np.array([1, 0, 0, 0])

    def make():
        env = Turns(parallel_to_aec(Toy()))
        env.metadata["is_parallelizable"] = True
        return aec_to_parallel(env)

    envs = sn.make_vec(make)
    envs.reset()
    with pytest.raises(ValueError, match="only that of the agent whose turn it is"):
        envs.action_masks()


def test_padding_keeps_a_nested_mask_in_its_place():
    moves = {"a": spaces.MultiDiscrete([2, 2]), "b": spaces.MultiDiscrete([3, 2])}
    ones = {agent: spaces.Box(1, 1, (sum(each.nvec),), np.int8) for agent, each in moves.items()}
    seen = {agent: spaces.Dict(inner=spaces.Dict(action_mask=ones[agent])) for agent in ones}
    envs = sn.make_vec(partial(Toy, "ab", 5, None, seen, moves), pad=True)
    envs.reset()
    assert envs.action_masks().tolist() == [[1, 1, 0, 1, 1], [1] * 5]


class Lockable(Toy):
    locked = False

    def action_masks(self):
        return np.array([1, 1, 1, not self.locked], np.int8)

    def lock(self):
        self.locked = True
        if self.length == 13:
            raise RuntimeError("unlucky")


def test_a_steps_masks_do_not_replace_those_of_a_later_call(backend):
    with sn.make_vec(Lockable, 2, **backend) as envs:
        envs.reset(seed=0)
        assert envs.action_masks().all()
        envs.send(np.zeros(6, int))
        envs.call("lock")
        envs.recv(2)
        assert not envs.action_masks()[:, 3].any()


def test_a_call_that_fails_in_one_copy_still_updates_the_masks(backend):
    with sn.make_vec(Lockable, 2, env_kwargs=[{}, {"length": 13}], **backend) as envs:
        envs.reset(seed=0)
        assert envs.action_masks().all()
        with pytest.raises(sn.EnvError, match="unlucky"):
            envs.call("lock")
        assert not envs.action_masks()[:, 3].any()


class Many(Toy):
    asked = 0

    def action_masks(self):
        self.asked += 1
        return {agent: np.arange(4) != place % 4 for place, agent in enumerate(self.agents)}


def test_each_teams_first_masks_are_read_once():
    names = [f"agent_{number}" for number in range(20)]
    with sn.make_teams(partial(Many, names), 1, teams=str) as teams:
        teams.reset(seed=0)
        masks = teams.action_masks()
        assert [masks[name].argmin() for name in names] == [0, 1, 2, 3] * 5
        assert teams.get_attr("asked")[0] == 20


class Shifty(Keeper):
    """Its infos' masks change their type, order and presence from step to step."""

    FORMS = (np.asarray, np.float32, list, lambda mask: mask.repeat(2)[::2], np.bool_)

    def add_masks(self, *result):
        *rest, infos = super().add_masks(*result)
        for place, info in enumerate(infos.values()):
            turn = self.t + int(self.score) + (place if self.t == 2 else 0)
            info["action_mask"] = self.FORMS[turn % len(self.FORMS)](info["action_mask"])
        return *rest, dict(reversed(infos.items())) if self.t % 2 else infos


@pytest.mark.parametrize("mode", MODES)
def test_masks_may_change_their_form_and_order(mode):
    assert play(sn.make_vec(partial(Shifty, "info"), 4, autoreset_mode=mode), 2)


def test_writing_to_the_infos_changes_no_mask():
    envs = sn.make_vec(partial(Keeper, "info"), 1)
    infos = envs.reset(seed=0)[1]
    infos["action_mask"][:] = 1
    assert envs.action_masks().tolist() == expected(envs, infos)
