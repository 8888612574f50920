"""A seat's view: its opponents, restarts, errors, and all that can be put on top of it."""

from functools import partial
from itertools import islice

import gymnasium
import numpy as np
import pytest
from pettingzoo.classic.rlcard_envs import leduc_holdem
from pettingzoo.classic.tictactoe import tictactoe
from PIL import Image

import supersuit_next as sn
from tests.vector.turn_based.games import Chaos, Opening
from tests.vector.turn_based.loop import plain_games, policy, seat_games

MODES = ["NextStep", "SameStep", "Disabled"]


def play(envs, steps, seed=(0, 1, 2)):
    """Yield each step's result, resetting by hand where that is needed."""
    observations, _ = envs.reset(seed=list(seed))
    for _ in range(steps):
        yield (result := envs.step(policy(observations, envs.action_masks())))
        observations, done = result[0], result[2] | result[3]
        if envs.autoreset_mode.value == "Disabled" and done.any():
            observations, _ = envs.reset(options={"reset_mask": done})


def total(turns, agent=None):
    return sum(turn.reward for turn in turns if agent in (None, turn.agent))


def test_an_opponent_is_called_once_per_round_for_all_who_wait():
    calls = []

    def opponent(observations, action_masks, row_copies, row_agents, episode_start):
        calls.append((row_copies.tolist(), set(row_agents), episode_start.tolist()))
        return action_masks.argmax(axis=1)

    with sn.make_turn_based(tictactoe.env, 4) as games:
        view = games.view(["player_1", "player_2"], opponent)
        view.reset(seed=0)
        assert view.row_agents == ["player_1", "player_2"] * 2 and view.episode_starts.all()
        view.step([8] * 4)
    assert calls == [
        ([1, 3], {"player_1"}, [True, True]),
        ([0, 1, 2, 3], {"player_1", "player_2"}, [True, False, True, False]),
    ]


def test_each_seat_has_its_own_opponent():
    asked = {"p1": set(), "p2": set(), "later": set()}

    def opponent(name):
        def act(observations, action_masks, row_agents):
            asked[name].update(row_agents)
            return policy(observations, action_masks)

        return act

    with sn.make_turn_based(Chaos, 3) as games:
        view = games.view("p0", {name: opponent(name) for name in ("p1", "p2")})
        list(play(view, 5))
        view.set_opponent("p2", opponent("later"))
        list(play(view, 5))
    assert asked == {"p1": {"p1"}, "p2": {"p2"}, "later": {"p2"}}


@pytest.mark.parametrize("mode", MODES)
def test_statistics_and_pools_count_games_that_end_before_the_first_move(mode):
    pool, seats = sn.OpponentPool([policy]), ["p0", "p2"]
    with sn.make_turn_based(partial(Chaos, end=0.3), autoreset_mode=mode) as games:
        envs = sn.wrappers.RecordEpisodeStatistics(games.view(seats, pool), buffer_length=1000)
        reported = sum(np.sum(result[4].get("_episode", 0)) for result in play(envs, 40, [0]))
    plain = list(islice(seat_games(Chaos(end=0.3), 0, 0, seats), envs.game_count))
    assert list(envs.return_queue) == [total(own) for own, _ in plain]
    assert list(envs.game_length_queue) == [len(own) - 1 for own, _ in plain]
    assert reported == np.count_nonzero(envs.length_queue) < envs.episode_count
    wins = 0
    for own, turns in plain:
        others = {"p0", "p1", "p2"} - {own[0].agent}
        wins += total(own) > max(total(turns, agent) for agent in others)
    assert pool.wins[0] == wins > 0
    assert pool.wins + pool.draws + pool.losses == envs.game_count


@pytest.mark.parametrize("mode", MODES)
def test_evaluate_counts_every_game(backend, mode):
    seats, asked = ["player_0", "player_1"], set()

    def learner(observations, action_masks, row_agents):
        asked.update(row_agents)
        return policy(observations, action_masks)

    with sn.make_turn_based(leduc_holdem.env, 3, autoreset_mode=mode, **backend) as games:
        view = sn.wrappers.RecordEpisodeStatistics(games.view(seats, policy))
        result = sn.evaluate(view, learner, 31, seed=[0, 1, 2])
    copies = [seat_games(leduc_holdem.env(), 0, index, seats) for index in range(3)]
    plain = [next(copies[game % 3])[0] for game in range(31)]
    assert result.returns[:, 0].tolist() == [total(own) for own in plain]
    assert result.lengths.tolist() == [len(own) - 1 for own in plain]
    assert (result.opponent_returns["opponent_1"] == -result.returns[:, 0]).all()
    assert 0 in result.lengths and asked == set(seats)


def test_seeds_and_final_states_are_those_of_the_learners_game():
    make, unplayed = partial(Chaos, end=0.4), 0
    options = {"autoreset_mode": "SameStep", "reseed_episodes": True, "with_state": True}
    with sn.make_turn_based(make, 3, **options) as games:
        envs = sn.wrappers.RecordEpisodeStatistics(games.view("p1", policy))
        for *_, infos in play(envs, 20):
            for copy in np.flatnonzero(envs.game_ended):
                env, seed = make(), int(infos["final_info"]["episode_seed"][copy])
                assert total(next(plain_games(env, seed)), "p1") == infos["episode"]["r"][copy]
                assert envs.final_state()[copy].tolist() == env.state().tolist()
            unplayed += 0 in envs.length_queue
    assert unplayed


@pytest.mark.parametrize("mode", MODES)
def test_frame_stacks_hold_the_learners_own_turns(mode):
    make = partial(Chaos, masks="info", leave=0, end=0.05)
    with sn.make_turn_based(make, 3, autoreset_mode=mode) as games:
        view = games.view("p1", sn.RandomPolicy())
        envs = sn.wrappers.NormalizeReward(sn.wrappers.FrameStackObservation(view, 2))
        before, _ = envs.reset(seed=0)
        ends = 0
        for _ in range(30):
            live = ~view.game_ended | view.game_began
            stacks, _, terminated, truncated, _ = envs.step(envs.action_masks().argmax(axis=1))
            going_on = live & ~envs.game_began
            assert (stacks[:, :, 0] == 1).all()
            assert (stacks[going_on, 0] == before[going_on, 1]).all()
            before, done = stacks, terminated | truncated
            ends += done.sum()
            if mode == "Disabled" and done.any():
                before, _ = envs.reset(options={"reset_mask": done})
        assert ends > 5


def test_gymnasiums_wrappers_and_videos(tmp_path):
    make = partial(Chaos, masks="info", render_mode="rgb_array", leave=0, end=0)
    with sn.make_turn_based(make, 3) as games:
        view = games.view("p0", policy)
        stock = gymnasium.wrappers.vector.RecordEpisodeStatistics(view)
        envs = sn.wrappers.RecordVideo(stock, tmp_path / "game.gif", copies=0)
        list(play(envs, 10))
    own, _ = next(seat_games(make(), 0, 0, ["p0"]))
    with Image.open(tmp_path / "game.gif") as video:
        assert video.n_frames == len({turn.observation[2] % 256 for turn in own}) > 1
    assert total(own) in stock.return_queue


def test_maskable_ppo_needs_no_glue():
    from sb3_contrib import MaskablePPO  # here, since workers import this module

    seats = ["player_1", "player_2"]
    with sn.make_turn_based(tictactoe.env, 8, autoreset_mode="SameStep") as games:
        stats = sn.wrappers.RecordEpisodeStatistics(games.view(seats, sn.RandomPolicy()), 1000)
        envs = sn.sb3.SB3VecEnv(stats)
        model = MaskablePPO("MultiInputPolicy", envs, n_steps=16, n_epochs=1, seed=0).learn(256)
        assert {-1, 1} <= {info["r"] for info in model.ep_info_buffer}
        assert min(stats.length_queue) >= 2
        assert not any(info.get("TimeLimit.truncated") for info in envs.reset_infos)
        result = sn.evaluate(games.view(seats, model), model, 16, seed=0, deterministic=False)
        assert result.lengths.min() >= 2 and set(result.returns.flat) <= {-1, 0, 1}


def check_restart(tmp_path, mode, kind, move, **backend):
    (flag := tmp_path / "fail").touch()
    rules = {"leave": 0, "end": 0, "limit": 6}
    make = [partial(Chaos, **rules, fault=(str(flag), move, kind)), *[partial(Chaos, **rules)] * 2]
    options = {"autoreset_mode": mode, "on_failure": "restart", "reseed_episodes": True}
    with sn.make_turn_based(make, **options, **backend) as games:
        envs = sn.wrappers.RecordEpisodeStatistics(games.view("p1", policy))
        restarted, whole, cut = np.zeros(3, bool), np.zeros(3, int), 0
        for _, _, _, truncated, infos in play(envs, 18):
            lost = infos.get("restarted", np.zeros(3, bool))
            restarted |= lost
            for copy in np.flatnonzero(envs.game_ended):
                seed = (infos["final_info"] if mode == "SameStep" else infos)["episode_seed"][copy]
                turns = next(plain_games(Chaos(**rules), int(seed)))
                moves = sum(turn.agent == "p1" for turn in turns) - 1
                if infos.get("_episode", np.zeros(3, bool))[copy]:
                    assert infos["episode"]["l"][copy] == moves
                    assert infos["episode"]["r"][copy] == total(turns, "p1")
                else:
                    assert lost[copy] and truncated[copy]
                whole[copy] += restarted[copy] and not lost[copy]
                cut += lost[copy]
    assert not flag.exists() and whole[0] > 1 and not restarted[2]
    return cut


@pytest.mark.parametrize("mode", MODES)
def test_a_restart_on_any_move_truncates_just_that_game(tmp_path, mode):
    assert sum(check_restart(tmp_path, mode, "raise", move) for move in range(7, 13))


@pytest.mark.parametrize("mode", MODES)
def test_a_lost_worker(tmp_path, workers, mode):
    assert check_restart(tmp_path, mode, "exit", 10, **workers)


def test_a_restart_of_the_games_themselves(tmp_path):
    (flag := tmp_path / "fail").touch()
    make = partial(Chaos, leave=0, end=0, fault=(str(flag), 3, "raise"))
    with sn.make_turn_based(make, on_failure="restart") as games:
        *_, before, cut, after = play(games, 4, [0])
    assert cut[3][0] and cut[4]["restarted"][0] and not cut[1].any()
    assert (cut[0]["observation"] == before[0]["observation"]).all()
    assert after[4]["agent_mask"][0] and after[0]["observation"][0, 1] == 0


@pytest.mark.parametrize(
    ("seat", "opponents", "message"),
    [
        ("x", policy, r"seat to be one of the players \['p0', 'p1', 'p2'\], got 'x'"),
        (0, policy, "one of the players"),
        ([], policy, "one of the players"),
        (["p0", "x"], policy, "got 'x'"),
        ("p0", None, r"\['p1', 'p2'\] have none"),
        ("p0", {"p1": policy}, r"\['p2'\] have none"),
        (["p0", "p1"], {"p1": policy, "p2": policy}, r"\['p0'\] have none"),
        ("p0", {"x": policy}, "opponent's seat to be one of"),
        ("p0", 3, "a function from a batch"),
    ],
)
def test_bad_seats_and_opponents(seat, opponents, message):
    with sn.make_turn_based(Chaos) as games, pytest.raises(sn.VecEnvError, match=message):
        games.view(seat, opponents)


@pytest.mark.parametrize(
    ("players", "seats"),
    [(list(np.arange(3)), [1, 0]), ([2, 1, 0], np.int64(1)), ([(0, 0), (0, 1), (1, 0)], (0, 1))],
)
def test_players_need_not_be_strings(players, seats):
    env = Chaos()
    env.possible_agents, env.sizes = players, dict.fromkeys(players, 3)
    with sn.make_turn_based(lambda: env) as games:
        view = games.view(seats, policy)
        assert view.row_agents == [players[1]]
        assert sum(result[2].sum() for result in play(view, 20, [0]))


def test_wrong_batch_sizes():
    with sn.make_turn_based(tictactoe.env, 3) as games:
        view = games.view("player_1", lambda observations: [1, 1])
        view.reset()
        with pytest.raises(ValueError, match=r"shape \(3,\).*No copy was stepped"):
            view.step([0])
        with pytest.raises(ValueError, match=r"shape \(3,\)") as caught:
            view.step([0, 0, 0])
        assert "No copy" not in str(caught.value)
        assert "the opponent in seat 'player_2'" in caught.value.__notes__[-1]
        with pytest.raises(sn.VecEnvError, match="opponent failed"):
            view.step([2, 2, 2])
        view.set_opponent("player_2", policy)
        assert list(play(view, 5))


def test_an_error_names_the_seat_in_which_the_opponent_failed():
    def opponent(observations, row_agents):
        return [{"player_1": 0}[agent] for agent in row_agents]

    with sn.make_turn_based(tictactoe.env) as games:
        view = games.view(games.possible_agents, opponent)
        view.reset(seed=0)
        with pytest.raises(KeyError) as caught:
            view.step([4])
    (note,) = caught.value.__notes__
    assert "seat 'player_2'" in note


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("limit", "games_ended"), [(None, 0), (5, r"\d+")])
def test_a_seat_that_never_moves_is_an_error(mode, limit, games_ended):
    make = partial(Opening, opening=np.inf, limit=limit)
    with sn.make_turn_based(make, 2, autoreset_mode=mode) as games:
        message = f"seat 'p1' has had no move.* 50 moves.* {games_ended} games ended"
        with pytest.raises(sn.VecEnvError, match=message):
            games.view("p1", policy, max_wait=50).reset()


def test_only_the_view_that_was_last_reset_may_step():
    with sn.make_turn_based(tictactoe.env, 2) as games:
        view, other = (games.view(seat, policy) for seat in games.possible_agents)
        for interfere in (other.reset, games.reset, partial(games.step, [8, 8])):
            view.reset()
            interfere()
            with pytest.raises(sn.VecEnvError, match=r"Call its reset\(\)"):
                view.step([7, 7])
