"""The run queue: which segment is next, whether it starts now, and with how many threads."""

from policies import cost
from policies.view import Placed, Pool

SHARED_PACE = 2.0
"""How much longer than alone a segment is expected to take beside others."""
EXTRA_ENGINES = 0.5
"""Running a little more than fits keeps the engines busy between segments."""
URGENT_ENGINES = 2.0
RUNS_PER_CHUNK = 3
"""A chunk holds an equal share, so live segments take theirs back by numbers."""
RUNS_PER_DECODER = 2
"""A segment that is encoded in software holds its decoder for only part of its time."""
TIME_TO_USE = 0.6


def latest_start(request: Placed) -> float:
    """Earliest deadline first, but for the head start that a long segment needs."""
    return request.deadline - SHARED_PACE * request.alone_s


def grant(request: Placed, now: float) -> int:
    pool = request.bottleneck
    cores = cost.core_work_s(request.route, request.duration_s * request.weight)
    runs = RUNS_PER_DECODER if cores and pool.resource == "decode" else 1
    limit = pool.engines * runs + EXTRA_ENGINES + RUNS_PER_CHUNK * pool.busy_files
    if pool.busy_live >= limit and not (
        pool.busy_live < limit + URGENT_ENGINES and _last_chance(request, now)
    ):
        return 0
    return _threads(request, now, *cores) if cores else 1


def _threads(request: Placed, now: float, pool: Pool, work_s: float) -> int:
    """Its fair share of the free cores, or more if its deadline needs them."""
    free = pool.engines - pool.busy_live - pool.busy_files
    # Threads wait on each other, so hurrying when all are behind only leaves cores idle.
    swamped = pool.backlog * pool.slowness / pool.engines > request.duration_s
    time_left_s = max(request.deadline - now, request.duration_s / (1 if swamped else 2))
    needed = work_s / (TIME_TO_USE * time_left_s)
    return cost.threads_for(max(min(cost.fair_share(pool), free), needed), work_s, pool)


def _last_chance(request: Placed, now: float) -> bool:
    """It can still be on time, but not if it waits for a long segment to end."""
    return request.alone_s < request.deadline - now < 0.3 + 2 * SHARED_PACE * request.alone_s
