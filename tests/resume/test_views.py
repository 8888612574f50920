"""Views and turn-based games go on from a state as if they had never stopped."""

import copy
import os
import pickle
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from pettingzoo.classic import connect_four_v3
from pettingzoo.utils.wrappers import OrderEnforcingWrapper, TerminateIllegalWrapper

import supersuit_next as sn
from tests.reference import MODES, assert_bytes
from tests.resume.runs import advance, assert_resumes, shown
from tests.resume.test_wrappers import ALL, STACK, TEAMS, wrapped
from tests.vector.turn_based import games as toys

pytestmark = pytest.mark.usefixtures("no_clock")


class Chaos(toys.Chaos):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lifetime = np.int64(0)  # it outlasts the games, but none depends on it


def checked():
    return OrderEnforcingWrapper(TerminateIllegalWrapper(Chaos(masks="info"), illegal_reward=-3))


class SavedChaos(Chaos):
    """No seed replays its games, but it can say where it is."""

    games = 0

    def reset(self, seed=None, options=None):
        self.games += 1
        super().reset(seed + self.games, options)

    def get_state(self):
        settings = ("rng", "state_space", "action_mask", "fault")
        own = {name: value for name, value in vars(self).items() if name not in settings}
        return own, self.rng.bit_generator.state

    def set_state(self, state):
        own, self.rng.bit_generator.state = state
        vars(self).update(own)


class Recurrent:
    """Its move depends on how many it has made in the episode."""

    def predict(self, observations, state, episode_start, action_masks):
        count = (0 if state is None else state[0]) * ~episode_start[None] + 1
        choices = (np.arange(action_masks.shape[1]) + count.T) % action_masks.shape[1] + 1
        return (choices * action_masks).argmax(axis=1), (count,)


def first_legal(observations, action_masks):
    return action_masks.argmax(axis=1)


def pool(size=3, seed=0):
    return sn.OpponentPool([sn.RandomPolicy(seed=1), Recurrent(), first_legal][:size], seed=seed)


def games(env=Chaos, **options):
    return partial(sn.make_turn_based, env, 3, resumable=True, **options)


def seats(make, seat=("p0", "p2")):
    def make_view():
        view = make().view(seat, opponents := pool())
        view.pool = opponents
        return view

    return make_view


def team(**options):
    view = TEAMS(resumable=True, **options).view("a", {"b": (opponents := pool())})
    view.pool = opponents
    return view


def reweight(view, step):
    if step == 4:
        view.pool.weights = [1, 3, 0.5]


@pytest.mark.parametrize("mode", MODES)
def test_a_teams_view_with_a_pool(mode):
    make = partial(team, autoreset_mode=mode, with_state=True)
    assert assert_resumes(make, range(12), 20, meddle=reweight) > 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("env", [checked, SavedChaos])
def test_turn_based_games(env, mode):
    make = games(env, autoreset_mode=mode, with_state=True, done_signal="sticky")
    assert assert_resumes(make, range(12), 20) > 2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("env", [Chaos, partial(SavedChaos, masks="info")])
def test_a_seats_view_with_a_pool_and_every_wrapper(env, mode):
    make = wrapped(seats(games(env, autoreset_mode=mode, with_state=True)), *ALL)
    assert assert_resumes(make, range(10), 16, meddle=reweight) > 4
    with make() as view:
        view.reset(seed=3)
        ended = sum(advance(view, step) and view.game_ended.sum() for step in range(16))
        assert view.game_count > ended  # some were over before the learner's first move
        assert view.pool.wins.any() and view.pool.losses.any()


def test_a_frozen_opponent_keeps_its_frames():
    def by_oldest_frame(stacks, action_masks):
        shifts = (1000 * stacks[:, 0].sum(axis=1, keepdims=True)).astype(int)
        return (((np.arange(4) + shifts) % 4 + 1) * action_masks).argmax(axis=1)

    def make():
        teams = TEAMS(resumable=True)
        frozen = sn.FrozenPolicy(by_oldest_frame, STACK(teams.view("b", {"a": first_legal})))
        return teams.view("a", {"b": sn.OpponentPool([frozen, first_legal], weights=[3, 1])})

    assert assert_resumes(make, [2, 3, 9], 14)


def test_connect_four():
    make = seats(games(connect_four_v3.env, autoreset_mode="SameStep"), ["player_0", "player_1"])
    assert assert_resumes(make, [3, 13], 20)


@pytest.mark.parametrize("env", [Chaos, SavedChaos])
def test_on_another_backend(workers, env):
    assert assert_resumes(seats(games(env)), [5], 14, seats(games(env, **workers)))


def test_the_infos_are_those_of_the_learner():
    make = seats(games(autoreset_mode="SameStep"))
    with make() as view, make() as other:
        view.reset(seed=0)
        for step in range(6):
            infos = advance(view, step)[-1]
            loaded = other.load_state_dict(view.state_dict())[1]
            assert list(loaded["who"]) == view.row_agents
            assert_bytes(loaded["board"], infos["board"])


class Killable(SavedChaos):
    reset = Chaos.reset  # a game that began after the last save is replayed from its seed

    def pid(self):
        return os.getpid()


def test_a_lost_worker_changes_no_byte_of_a_seats_view(workers):
    make = partial(games, Killable, autoreset_mode="SameStep")
    with seats(make(on_failure="restart", **workers))() as view, seats(make())() as unharmed:
        assert_bytes(view.reset(seed=0), unharmed.reset(seed=0))
        for step in range(9):
            if step in (2, 5):
                view.state_dict()  # so the replay is of one step, from the envs' own states
            if step in (3, 6):
                os.kill(view.call("pid")[step % 2 * 2], signal.SIGKILL)
            assert_bytes(advance(view, step), advance(unharmed, step))
            assert_bytes(shown(view), shown(unharmed))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("move", range(2, 8))
def test_nor_does_a_fault_in_any_move(move, mode, tmp_path):
    (flag := tmp_path / "flag").touch()
    faulty = partial(Chaos, fault=(flag, move, "raise"))
    harmed = seats(games(faulty, autoreset_mode=mode, on_failure="restart"))
    with harmed() as view, seats(games(autoreset_mode=mode))() as unharmed:
        assert_bytes(view.reset(seed=0), unharmed.reset(seed=0))
        for step in range(12):
            assert_bytes(
                (advance(view, step), shown(view)), (advance(unharmed, step), shown(unharmed))
            )
    assert not flag.exists()


class Drifting(Chaos):
    def reset(self, seed=None, options=None):
        super().reset(seed, {"board": int(self.lifetime) + 1})


def test_a_game_that_does_not_replay_is_truncated_at_the_learners_turn():
    make = seats(games(Drifting, autoreset_mode="SameStep"))
    with make() as view, make() as other:
        view.reset(seed=0)
        seen = [advance(view, step)[0] for step in range(9)][-1]
        with pytest.raises(ValueError, match="does not replay"):
            other.load_state_dict(view.state_dict())
        assert_bytes(other.load_state_dict(view.state_dict(), on_mismatch="truncate")[0], seen)
        _, _, _, truncated, infos = other.step([0] * 3)
        assert truncated.all() and infos["restarted"].all()
        assert_bytes(np.stack([x["observation"] for x in infos["final_obs"]]), seen["observation"])


def test_a_pool_whose_scores_were_decayed_is_loaded():
    with seats(games())() as view, seats(games())() as other:
        view.reset(seed=0)
        view.pool.wins = (view.pool.wins + 1) * 0.9
        other.load_state_dict(view.state_dict())
        assert other.pool.wins.tolist() == view.pool.wins.tolist()


def test_a_grown_pool_is_refused_until_it_has_grown_here_too():
    with seats(games())() as view, games()().view(("p0", "p2"), small := pool(2)) as other:
        view.reset(seed=0), other.reset(seed=1)
        for step in range(5):
            advance(view, step)
        before = copy.deepcopy(shown(other))
        with pytest.raises(ValueError, match=r"size 3, but here there is 2.*a pool's add"):
            other.load_state_dict(view.state_dict())
        assert_bytes(shown(other), before)
        small.add(first_legal, weight=9)
        other.load_state_dict(view.state_dict())
        assert small.weights == view.pool.weights
        assert_bytes(advance(other, 5), advance(view, 5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (games(), "a view of the seats"),
        (seats(games(), "p0"), r"a view of the seats \['p0'\]"),
        (lambda: games()().view(("p0", "p2"), first_legal), "as 'a function'"),
        (lambda: games()().view(("p0", "p2"), pool(seed=1)), "having the seed 1"),
        (lambda: games()().view(("p0", "p2"), pool(), deterministic=True), "deterministic"),
        (lambda: games()().view(("p0", "p2"), {f"p{i}": pool() for i in range(3)}), "sharing"),
    ],
)
def test_another_view_is_refused(make, message):
    with make() as source, seats(games())() as view:
        source.reset(seed=0)
        with pytest.raises(ValueError, match=message):
            view.load_state_dict(source.state_dict())


def test_only_whoever_loaded_last_may_step_or_save():
    with TEAMS(resumable=True) as teams:
        view = teams.view("a", {"b": first_legal})
        teams.reset(seed=0)
        state = teams.state_dict()
        view.reset()
        with pytest.raises(ValueError, match="a view of the team None"):
            view.load_state_dict(state)
        teams.load_state_dict(state)
        for call in (view.state_dict, partial(view.step, [0] * 6)):
            with pytest.raises(RuntimeError, match="has missed their observations"):
                call()


def whole_stack(**options):
    return wrapped(seats(games(autoreset_mode="SameStep", **options)), *ALL[:-1])()


def go_on(view):
    return [(advance(view, step), shown(view)) for step in range(7, 20)]


def test_in_a_new_process(tmp_path):
    with whole_stack() as view:
        view.reset()  # with no seed, so only the state can say what comes next
        for step in range(7):
            advance(view, step)
        (file := tmp_path / "file").write_bytes(pickle.dumps(view.state_dict()))
        expected = go_on(view)
    script = f"""
import pathlib, pickle
from {__name__} import go_on, whole_stack
file, view = pathlib.Path({str(file)!r}), whole_stack()
view.load_state_dict(pickle.loads(file.read_bytes()))
file.write_bytes(pickle.dumps(go_on(view)))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert_bytes(pickle.loads(file.read_bytes()), expected)
