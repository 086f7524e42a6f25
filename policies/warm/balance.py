"""Moving streams off a device that is draining or stays overfull, and shedding when all are.

A move is made before anything is broken: a spare opens on the target, and only then does the
stream switch to it, between two segments.
"""

from collections.abc import Iterator

from policies.decisions import Chore, Move, Shed
from policies.view import Device, Fleet, Route, Stream, has_place
from policies.warm import homing, room, spares
from policies.warm.mechanisms import Mechanisms

CROWDED = 0.95
SUSTAINED_S = 3.0
LEAST_RELIEF = 0.01
SETTLE_S = 20.0
"""How long a stream stays put before load alone may move it again."""
TARGETS = 4
MOVES_AT_ONCE = 4
SUFFERING_HEADROOM = 0.25


class Balancer:
    def __init__(self, use: Mechanisms) -> None:
        self._use = use
        self._crowded_since: dict[str, float] = {}

    def chores(self, fleet: Fleet) -> Iterator[Chore]:
        fullness = {device: room.fullness(device) for device in fleet.devices}
        self._crowded_since = {
            device.id: self._crowded_since.get(device.id, fleet.now)
            for device, share in fullness.items()
            if share > CROWDED
        }
        emptiest = sorted((d for d in fleet.devices if d.accepting), key=fullness.__getitem__)
        overfull = []
        for device in fleet.devices:
            if _excess_streams(device):
                yield from _evacuate(device, emptiest, fleet.now)
            elif fleet.now - self._crowded_since.get(device.id, fleet.now) >= SUSTAINED_S:
                relief = _relieve(device, emptiest[:TARGETS], fleet.now) if self._use.moves else []
                yield from relief
                if not relief and fullness[device] > 1:
                    overfull.append(device)
                elif not relief:
                    self._crowded_since[device.id] = fleet.now  # Look again after a while.
        if overfull and self._use.admission:
            yield from _shed(overfull, fleet)


def _excess_streams(device: Device) -> int:
    limit = device.stream_limit if device.accepting else 0
    return 0 if limit is None else max(len(device.streams) - limit, 0)


def _evacuate(device: Device, targets: list[Device], now: float) -> Iterator[Chore]:
    reason = "its device is over its stream limit" if device.accepting else "its device is draining"
    for stream in sorted(device.streams, key=lambda stream: -stream.priority):
        fitting = [r for r in _routes(stream, targets) if room.fullness_with(r, stream) <= 1]
        if fitting and _excess_streams(device):
            route = min(fitting, key=lambda r: (not r.sessions, room.fullness_with(r, stream)))
            yield from _move(stream, route, reason, now)


def _relieve(device: Device, targets: list[Device], now: float) -> list[Chore]:
    """The one move that most lowers the fuller of the two devices."""
    before = room.fullness(device)
    targets = [target for target in targets if room.fullness(target) < before - 3 * LEAST_RELIEF]
    best, best_rank = None, (True, before)
    for stream in device.streams if targets else ():
        if stream.home is None or stream.quiet or now - stream.homed_at < SETTLE_S:
            continue
        left = _fullness_without(stream.home, stream)
        for route in _routes(stream, targets):
            after = max(left, arrived := room.fullness_with(route, stream))
            if after < before - LEAST_RELIEF and arrived <= room.OVERHANG:
                rank = (homing.spare_on(route) is None, after)
                if rank < best_rank and (not rank[0] or spares.can_absorb_open(route)):
                    best, best_rank = (stream, route), rank
    if best is None:
        return []
    return list(_move(*best, f"its device has stayed {before:.0%} full", now))


def _fullness_without(home: Route, stream: Stream) -> float:
    needs = dict(home.needs)
    return max(
        (pool.load - needs.get(pool, 0) * stream.weight * pool.slowness / pool.engines)
        / room.FULL[pool.resource]
        for pool in home.device.pools
    )


def _routes(stream: Stream, targets: list[Device]) -> Iterator[Route]:
    """Each other device's best path for the stream that has, or can open, a session."""
    for device in targets:
        if stream not in device.streams and has_place(device, stream):
            for route in stream.work.routes(device):
                if route.can_open or route.sessions:
                    yield route
                    break


def _move(stream: Stream, route: Route, reason: str, now: float) -> Iterator[Chore]:
    spare = homing.spare_on(route)
    if spare is None:
        if route.device.opening * route.device.open_s < 1:
            yield from spares.prewarm(route, f"to move stream {stream.id}: {reason}")
    elif spare.ready_at <= now:
        yield Move(stream, spare, reason)


def _shed(overfull: list[Device], fleet: Fleet) -> Iterator[Chore]:
    """Sheds only where the estimates and real lateness agree, and never a device's last stream."""
    for device in overfull:
        headrooms = [s.headroom for s in device.streams if s.headroom is not None]
        if not headrooms or sum(headrooms) / len(headrooms) > SUFFERING_HEADROOM:
            continue
        for _ in range(MOVES_AT_ONCE):
            share = room.fullness(device)
            local = [stream for stream in device.streams if not stream.quiet]
            if share <= 1 or len(local) < 2:
                break
            victim = min(local, key=_keep_rank)
            lowest = min(fleet.streams.values(), key=_keep_rank)
            reason = f"capacity was lost: device {device.id} is {share:.0%} full"
            if lowest.priority < victim.priority:
                yield Shed(lowest, reason)  # A move will take up the room that it leaves.
                break
            yield Shed(victim, reason)


def _keep_rank(stream: Stream) -> tuple[int, float]:
    """The lowest priority goes first; among equals, the one that frees the most."""
    needs = stream.home.needs if stream.home and not stream.quiet else ()
    share = max((need * pool.slowness / pool.engines for pool, need in needs), default=0.0)
    return stream.priority, -share * stream.weight
