"""The same copies with one batch per team, and one team's view of them."""

from supersuit_next._api.teams.env import ReadyTeams, TeamsVecEnv, make_teams
from supersuit_next._api.teams.view import TeamView

__all__ = ["ReadyTeams", "TeamView", "TeamsVecEnv", "make_teams"]
