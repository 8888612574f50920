"""The oracle: a plain `agent_iter` loop, which shares no code with the library."""

import copy
import itertools
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

import supersuit_next as sn
from tests.reference import game_seed


@dataclass
class Turn:
    agent: str
    observation: object
    reward: float  # as `last` gives it
    terminated: bool
    truncated: bool
    info: dict
    mask: object = None
    action: object = None
    paid: dict = field(default_factory=dict)  # `env.rewards` after the step


def row(batch, index):
    if isinstance(batch, dict):
        return {key: row(value, index) for key, value in batch.items()}
    return batch[index]


def choose(observation, mask, slips=0):
    """A move that depends only on what the player sees. One in `slips` ignores the mask."""
    parts = observation.values() if isinstance(observation, dict) else [observation]
    number = sum(zlib.crc32(np.asarray(part, np.float32).tobytes()) for part in parts)
    legal = np.flatnonzero(np.logical_not(mask) if slips and number % slips == 0 else mask)
    return np.int64(legal[number // 7 % len(legal)] if len(legal) else 0)


def policy(observations, action_masks, slips=0):
    return np.array([choose(row(observations, i), m, slips) for i, m in enumerate(action_masks)])


def plain_games(env, seed, slips=0, index=0, seats=None):
    """Yield the games of copy `index` after a reset with `seed`, each as a list of turns.

    Given a view's `seats`, only the learner slips, since a view refuses an opponent's illegal move.
    """
    for number in itertools.count():
        learner = seats and seats[(index + number) % len(seats)]
        env.reset(seed=game_seed(seed, index, number))
        opening, turns = dict(env.rewards), []
        for agent in env.agent_iter():
            turn = Turn(agent, *copy.deepcopy(env.last()))
            if not (turn.terminated or turn.truncated):
                turn.mask = np.array(_mask(env, turn), bool)
                own_slips = slips if learner in (None, agent) else 0
                turn.action = choose(turn.observation, turn.mask, own_slips)
            env.step(turn.action)
            turn.paid = Counter(dict(env.rewards))
            turn.paid.update({} if turns else opening)
            turns.append(turn)
        yield turns


def _mask(env, turn):
    for source in (turn.observation, turn.info):
        if isinstance(source, dict) and "action_mask" in source:
            return source["action_mask"]
    method = getattr(env, "action_mask", None)
    return method() if method else np.ones(env.action_space(turn.agent).n)


def same(found, expected):
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(same(found[k], expected[k]) for k in found)
    return np.array_equal(found, expected)


def own_info(infos, index, count):
    info = sn.unbatch_infos({k: v for k, v in infos.items() if "final_" not in k}, count)[index]
    return {key: info[key] for key in info.keys() - {"agent_mask", "episode_seed", "episode"}}


def run(envs, steps, seed, slips=0):
    """Play any mode. Return each copy's games, each a list of a dict per move."""
    count, mode = envs.num_copies, envs.autoreset_mode.value
    games, current = [[] for _ in range(count)], [[] for _ in range(count)]
    observations, infos = envs.reset(seed=[seed + index for index in range(count)])
    for _ in range(steps):
        live, masks = infos["agent_mask"], envs.action_masks()
        if hasattr(envs, "to_move"):
            assert (live == (envs.to_move >= 0)).all()
            agents = [envs.possible_agents[each] for each in envs.to_move]
        else:
            agents = list(envs.row_agents)
        firsts = [all(move["agent"] != agents[i] for move in current[i]) for i in range(count)]
        assert (envs.episode_starts == (live & firsts)).all()
        seen, told = observations, infos
        actions = policy(seen, masks, slips)
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        done = terminated | truncated
        assert (done == envs.game_ended).all()
        assert not done[~live].any() and not rewards[~live].any()
        for i in np.flatnonzero(live):
            move = {"agent": agents[i], "observation": row(seen, i), "mask": masks[i]}
            move |= {"info": own_info(told, i, count), "reward": rewards[i]}
            current[i].append(move)
            if done[i]:
                same_step = mode == "SameStep"
                move["flags"] = terminated[i], truncated[i]
                move["last"] = infos["final_obs"][i] if same_step else row(observations, i)
                move["last info"] = own_info(infos["final_info"] if same_step else infos, i, count)
                assert infos["agent_mask"][i] == same_step == envs.game_began[i]
                games[i].append(current[i])
                current[i] = []
        if mode == "Disabled" and done.any():
            observations, fresh = envs.reset(options={"reset_mask": done})
            rows = zip(*(sn.unbatch_infos(each, count) for each in (infos, fresh)), strict=True)
            infos = sn.InfoBatch(agent_mask=fresh["agent_mask"]) | _rebatch(rows, done)
    return games


def _rebatch(rows, done):
    batch = defaultdict(lambda: np.full(len(done), None))
    for index, pair in enumerate(rows):
        for key, value in pair[int(done[index])].items():
            batch[key][index] = value
    batch.pop("agent_mask")
    has = {f"_{key}": np.array([v is not None for v in values]) for key, values in batch.items()}
    return {**batch, **has}


def assert_turn(move, turn):
    assert move["agent"] == turn.agent
    assert same(move["observation"], turn.observation)
    assert data_equivalence(move["mask"], turn.mask)
    assert same(move["info"], turn.info)


def check_moves(games, make, steps, seed=0, slips=0):
    """Hold a turn-based env to the plain loop, and count what happened."""
    seen = Counter()
    for index, played in enumerate(run(games, steps, seed, slips)):
        plain = plain_games(make(), seed + index, slips, index)
        for moves, turns in zip(played, plain, strict=False):
            starts = [i for i, turn in enumerate(turns) if turn.action is not None]
            assert len(moves) == len(starts)
            for move, start, stop in zip(moves, starts, [*starts[1:], None], strict=True):
                assert_turn(move, turns[start])
                paid = [sum(t.paid[a] for t in turns[start:stop]) for a in games.possible_agents]
                assert move["reward"].tolist() == np.float32(paid).tolist()
                seen["early exits"] += stop is not None and stop > start + 1
                seen["twice running"] += stop is not None and turns[stop].agent == move["agent"]
            totals = [sum(t.reward for t in turns if t.agent == a) for a in games.possible_agents]
            assert np.allclose(sum(move["reward"] for move in moves), totals)
            exits = turns[start + 1 :]
            (own,) = (turn for turn in exits if turn.agent == move["agent"])
            assert same(move["last"], own.observation) and same(move["last info"], own.info)
            flags = all(t.terminated for t in exits), any(t.truncated for t in exits)
            assert move["flags"] == flags
            seen.update(games=1, truncated=flags[1], rewarded=any(totals))
    return seen


def seat_games(env, seed, index, seats, slips=0):
    """Yield the learner's own turns in each game of copy `index`."""
    for number, turns in enumerate(plain_games(env, seed + index, slips, index, seats)):
        seat = seats[(index + number) % len(seats)]
        yield [turn for turn in turns if turn.agent == seat], turns


def check_view(view, make, seats, steps, seed=0, slips=0):
    """Hold a view to the plain loop, and count what happened."""
    seen = Counter()
    for index, played in enumerate(run(view, steps, seed, slips)):
        plain = seat_games(make(), seed, index, seats, slips)
        for moves in played:
            while len((game := next(plain))[0]) == 1:
                seen["unplayed"] += 1
            (*own, last), turns = game
            rewards = [turn.reward for turn in (*own[1:], last)]
            rewards[0] += own[0].reward
            assert [move["reward"] for move in moves] == np.float32(rewards).tolist()
            for move, turn in zip(moves, own, strict=True):
                assert_turn(move, turn)
            assert same(move["last"], last.observation) and same(move["last info"], last.info)
            assert move["flags"] == (last.terminated, last.truncated)
            after = turns[[turn is last for turn in turns].index(True) :]
            seen.update(games=1, truncated=last.truncated, losses=rewards[-1] < 0)
            seen.update(
                left_early=any(t.action is not None for t in after), blinds=own[0].reward != 0
            )
    return seen
