"""A device's run queue: segments join it, start when the policy grants them threads, and leave."""

from bisect import insort
from math import inf
from operator import attrgetter

from policies import cost
from scheduler.core import guard
from scheduler.core.commands import RunSegment
from scheduler.core.fleet import Fleet
from scheduler.core.pools import Pool, less
from scheduler.core.routes import Route
from scheduler.core.state import Device, Segment, Session

LOOK_AHEAD = 3
"""How many segments the policy may hold back before the rest of the queue goes unasked."""

_RANK = attrgetter("rank")


def enqueue(fleet: Fleet, segment: Segment, session: Session, route: Route) -> None:
    segment.session, segment.route = session, route
    segment.video_s = video_s = segment.duration_s * segment.source.weight
    longest = -1.0
    for pool, need in route.needs:
        stage = need * pool.slowness / pool.reach
        if stage > longest:
            longest, segment.bottleneck = stage, pool
    segment.alone_s = longest * video_s
    if session.live:
        for pool, need in route.needs:
            pool.backlog += need * video_s
        segment.rank = guard.order(fleet, segment)
    else:
        # A chunk claims its engines now, so that the next one sees them taken while it opens.
        segment.rank = inf
        _set_threads(segment, _chunk_threads(fleet, segment))
        for pool, engines in segment.busy:
            pool.busy_files += engines
    session.pending += 1
    session.used_at = fleet.now
    session.worker.suspects += segment.alone
    insort(session.device.queue, segment, key=_RANK)
    dispatch(fleet, session.device)


def dispatch(fleet: Fleet, device: Device) -> None:
    held = 0
    for segment in device.queue[:]:
        session = segment.session
        if session.state != "idle" or (session.worker.suspects and not _has_turn(segment)):
            continue
        if not session.live:
            _start(fleet, segment)
        elif threads := guard.grant(fleet, segment) or (0 if device.running else 1):
            if not (held and session.pending > 1 and _would_overtake(segment)):
                _set_threads(segment, threads)
                _start(fleet, segment)
        elif (held := held + 1) == LOOK_AHEAD:
            return


def release(fleet: Fleet, segment: Segment) -> None:
    """Takes a segment off its session, whether or not it has run."""
    session = segment.session
    device = session.device
    if segment in device.running:
        del device.running[segment]
        device.ran_until = fleet.now
        session.state = "idle"
        session.worker.running -= 1
        for pool, engines in segment.busy:
            pool.busy = less(pool.busy, engines)
            if session.live:
                pool.busy_live = less(pool.busy_live, engines)
        restretch(device, fleet.now)
    else:
        device.queue.remove(segment)
    if session.live:
        for pool, need in segment.route.needs:
            pool.backlog = less(pool.backlog, need * segment.video_s)
    else:
        for pool, engines in segment.busy:
            pool.busy_files = less(pool.busy_files, engines)
    session.pending -= 1
    session.used_at = fleet.now
    session.worker.suspects -= segment.alone


def restretch(device: Device, now: float) -> None:
    """Brings the device's clock up to date, and sets its pace by what is running now."""
    device.clock_s += (now - device.clock_at) / device.stretch
    device.clock_at = now
    stretch = 1.0
    for pool in device.pools:
        if pool.busy > stretch * pool.engines:
            stretch = pool.busy / pool.engines
    device.stretch = stretch


def reach(pool: Pool, threads: int) -> float:
    """The engines that a segment with so many threads can keep busy."""
    return min(cost.busy_cores(threads), pool.reach) if pool.resource == "cores" else 1.0


def predicted_s(segment: Segment) -> float:
    """A running segment's time with the device to itself and the threads that it was granted."""
    pool = segment.bottleneck
    for used, need in segment.route.needs:
        if used is pool:
            work = need * segment.duration_s * segment.source.weight
    return work * pool.slowness / reach(pool, segment.threads)


def _start(fleet: Fleet, segment: Segment) -> None:
    session = segment.session
    device = session.device
    device.queue.remove(segment)
    device.running[segment] = None
    session.state = "running"
    session.worker.running += 1
    for pool, engines in segment.busy:
        pool.busy += engines
        if session.live:
            pool.busy_live += engines
    restretch(device, fleet.now)
    segment.started_at, segment.started_clock_s = fleet.now, device.clock_s
    fleet.commands.append(
        RunSegment(segment.id, session.id, session.worker.id, segment.threads, segment.source.carry)
    )


def _set_threads(segment: Segment, threads: int) -> None:
    """The slowest stage sets the pace, and the others are busy in proportion."""
    segment.threads = threads
    needs = segment.route.needs
    pace = 0.0
    for pool, need in needs:
        stage = need * pool.slowness / reach(pool, threads)
        if stage > pace:
            pace, segment.bottleneck = stage, pool
    segment.busy = [(pool, need * pool.slowness / pace) for pool, need in needs]


def _chunk_threads(fleet: Fleet, chunk: Segment) -> int:
    """One each where chunks are many, since that wastes least; more where cores would idle."""
    cores = cost.core_work_s(chunk.route, chunk.video_s)
    if cores is None:
        return 1
    pool, work_s = cores
    free = pool.engines * (1 - pool.load) - pool.busy_files
    rivals = sum(len(job.waiting) for job in fleet.waiting_jobs) / len(fleet.devices)
    return cost.threads_for(min(free, pool.engines / 4) / max(rivals, 1), work_s, pool)


def _has_turn(segment: Segment) -> bool:
    """A worker with a suspect first empties, and then runs the suspects one by one."""
    return segment.alone and not segment.session.worker.running


def _would_overtake(segment: Segment) -> bool:
    queue = segment.session.device.queue
    return next(s for s in queue if s.source is segment.source) is not segment
