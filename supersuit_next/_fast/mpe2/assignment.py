"""Matching agents to places at the least total cost."""

from functools import cache
from itertools import permutations
from math import inf

import numpy as np

from supersuit_next._fast.mpe2.reading import Floats, Ints

# Up to this many agents, costing every matching at once beats a search in each copy.
_FEW = 6
# Totals this close, in proportion, may be put in either order by rounding.
_CLOSE = 1 + 1e-9


def matched_costs(costs: Floats) -> Floats:
    """Return each agent's cost in the best matching, for `costs` `(copies, agents, places)`."""
    copies, agents, _ = costs.shape
    if agents <= _FEW:
        matchings, uses = _matchings(agents)
        totals = uses @ costs.reshape(copies, -1).T
        contenders = totals <= totals.min(0) * _CLOSE
        places = matchings.take(contenders.argmax(0), 0)
        for copy in np.flatnonzero(contenders.sum(0) > 1):
            places[copy] = _search(costs[copy].tolist())
    else:
        places = np.array([_search(table) for table in costs.tolist()])
    matched: Floats = costs.take(places + np.arange(0, costs.size, agents).reshape(copies, agents))
    return matched


@cache
def _matchings(agents: int) -> tuple[Ints, Floats]:
    """Return every matching, and for each a row of ones at the costs that it incurs."""
    matchings = np.array(list(permutations(range(agents))))
    return matchings, np.eye(agents)[matchings].reshape(len(matchings), -1)


def _search(costs: list[list[float]]) -> list[int]:
    """Return each agent's place, by shortest augmenting paths (Crouse, 2016).

    Places are scanned in the same order as by SciPy, which mpe2 uses, so that ties fall alike.
    """
    size = len(costs)
    agent_price, place_price = [0.0] * size, [0.0] * size
    place_of, holder = [-1] * size, [-1] * size
    for newcomer in range(size):
        distance, reached_from = [inf] * size, [-1] * size
        unsettled, settled = list(reversed(range(size))), []
        agent, frontier = newcomer, 0.0
        while agent >= 0:
            nearest, least = 0, inf
            for index, place in enumerate(unsettled):
                through = frontier + costs[agent][place] - agent_price[agent] - place_price[place]
                if through < distance[place]:
                    distance[place], reached_from[place] = through, agent
                if distance[place] < least or (distance[place] == least and holder[place] < 0):
                    nearest, least = index, distance[place]
            settled.append(unsettled[nearest])
            unsettled[nearest] = unsettled[-1]
            unsettled.pop()
            agent, frontier = holder[settled[-1]], least

        agent_price[newcomer] += frontier
        for place in settled[:-1]:
            agent_price[holder[place]] += frontier - distance[place]
            place_price[place] -= frontier - distance[place]
        place = settled[-1]
        while place >= 0:
            agent = holder[place] = reached_from[place]
            place_of[agent], place = place, place_of[agent]
    return place_of
