"""The self-play benchmark runs, and its snapshots stay as they were."""

import pytest
import torch

from benchmarks import self_play


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_a_short_run(monkeypatch):
    for name, value in {"COPIES": 8, "SNAPSHOTS": 3, "RIVALS": 2, "TEST_GAMES": 20}.items():
        monkeypatch.setattr(self_play, name, value)
    game = self_play.GAMES["tictactoe"]
    model, pool = self_play.train(game, 0, 3 * 128)
    assert pool.weights == (2, 0, 1, 1)
    assert (pool.wins + pool.draws + pool.losses)[:3].all()
    same = [
        torch.equal(each.policy.action_net.weight, model.policy.action_net.weight)
        for each in pool.policies[1:]
    ]
    assert same == [False, False, True]
    result = self_play.test(game, model)
    assert result.lengths.min() >= 2 and len(result.outcomes["learner"]) == 20
