"""Matching agents to places at the least total cost."""

from functools import cache
from itertools import permutations

import numpy as np

from supersuit_next._fast.mpe2.reading import Floats, Ints

# Up to this many agents, costing every matching at once beats a call of SciPy for each copy.
_FEW = 5
# Totals this close, in proportion, may be put in either order by rounding.
_CLOSE = 1 + 1e-9


def matched_costs(costs: Floats) -> Floats:
    """Return each agent's cost in the best matching, for `costs` `(copies, agents, places)`."""
    # The mpe2 scenarios that get here have imported SciPy, and the others should not wait for it.
    from scipy.optimize import linear_sum_assignment  # type: ignore[import-untyped,unused-ignore]

    copies, agents, _ = costs.shape
    if agents <= _FEW:
        matchings, uses = _matchings(agents)
        totals = uses @ costs.reshape(copies, -1).T
        contenders = totals <= totals.min(0) * _CLOSE
        places = matchings.take(contenders.argmax(0), 0)
        for copy in np.flatnonzero(contenders.sum(0) > 1):  # a tie must fall as it does in mpe2
            places[copy] = linear_sum_assignment(costs[copy])[1]
    else:
        places = np.array([linear_sum_assignment(table)[1] for table in costs])
    matched: Floats = costs.take(places + np.arange(0, costs.size, agents).reshape(copies, agents))
    return matched


@cache
def _matchings(agents: int) -> tuple[Ints, Floats]:
    """Return every matching, and for each a row of ones at the costs that it incurs."""
    matchings = np.array(list(permutations(range(agents))))
    return matchings, np.eye(agents)[matchings].reshape(len(matchings), -1)
