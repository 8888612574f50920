"""PettingZoo's board games as a `Family`."""

from collections.abc import Hashable
from typing import Any

from supersuit_next._fast.classic.boards import ILLEGAL_REWARD, Boards
from supersuit_next._fast.classic.connect_four import ConnectFour
from supersuit_next._fast.classic.tictactoe import TicTacToe
from supersuit_next._fast.direct.route import VERIFIED_BOARDS, find_route, verify
from supersuit_next._fast.family import Family, Games

_BY_MODULE: dict[str, type[Boards]] = {
    "pettingzoo.classic.connect_four.connect_four": ConnectFour,
    "pettingzoo.classic.tictactoe.tictactoe": TicTacToe,
}


class Classic(Family):
    """Connect four and tictactoe, in the wrappers that their `env` functions give them."""

    classes = {name: each.modules for name, each in VERIFIED_BOARDS.items()}  # noqa: RUF012
    turn_based = True
    settings = frozenset({"render_mode", "screen_scaling", "screen_height"})
    not_copied = frozenset({"screen", "clock"})

    def signature(self, raw: Any) -> Hashable:
        return None  # no argument changes the rules

    def build(self, raw: Any, num_copies: int) -> Games:
        return _BY_MODULE[type(raw).__module__](num_copies)

    def obstacle(self, env: Any) -> str | None:
        route = find_route(env, force=False)
        if isinstance(route, str):
            return route
        raw: Any = route.raw
        if isinstance(verdict := verify(raw, VERIFIED_BOARDS), str):  # such as an edited `Board`
            return verdict
        if route.terminate_illegal is None:
            return "it has no TerminateIllegalWrapper, so an illegal move would raise"
        if route.terminate_illegal._illegal_value != ILLEGAL_REWARD:
            return f"its illegal_reward is not {ILLEGAL_REWARD}"
        if raw.render_mode == "human":
            return 'render_mode="human" draws every move'
        games = _BY_MODULE[type(raw).__module__](1)
        players = games.possible_agents
        if raw.possible_agents != players or not (
            raw.observation_spaces == {each: games.observation_space(each) for each in players}
            and raw.action_spaces == {each: games.action_space(each) for each in players}
        ):
            return "its players or their spaces were changed"
        return games.obstacle(raw)
