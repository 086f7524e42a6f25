"""Carrying out a placement, within the hard budgets whatever the policy says."""

from policies.decisions import Open, Refuse, Run
from scheduler.core import bookings, guard, running, sessions
from scheduler.core.commands import Refusal
from scheduler.core.fleet import Fleet
from scheduler.core.routes import Route
from scheduler.core.state import Segment, Session, Stream

PATIENCE_S = 60.0
"""How long a live segment may wait for a device to come back, or for a budget."""
RETRY_AFTER_S = 5.0
NO_BUDGET = "no memory or NVENC session is free"


def place(fleet: Fleet, segment: Segment, stream: Stream) -> None:
    """Puts a live segment on a session, parks it or rejects it."""
    if not fleet.devices or (stream.admitted and not stream.home and _recovering(fleet)):
        _park(fleet, segment, stream, "no device is ready for work")
    elif stream.refused_until > fleet.now:
        _place_leftover(fleet, segment, stream)
    elif isinstance(decision := guard.place(fleet, segment, stream), Refuse):
        _turn_away(fleet, segment, stream, decision)
    elif session := session_for(fleet, decision):
        running.enqueue(fleet, segment, session, seat(fleet, segment, stream, session, decision))
    else:
        _park(fleet, segment, stream, NO_BUDGET)


def place_parked(fleet: Fleet) -> None:
    parked, fleet.parked = fleet.parked, []
    for segment in sorted(parked, key=lambda segment: segment.deadline):
        if segment.source.ended:
            fleet.reject(segment, Refusal.ENDED, "its stream was ended")
        else:
            place(fleet, segment, segment.stream)


def session_for(fleet: Fleet, decision: Run | Open) -> Session | None:
    """None where a budget has no room, at least until some session has closed."""
    if isinstance(decision, Run):
        return guard.session_of(fleet, decision.session)
    route = guard.route_of(fleet, decision.route)
    if route.can_open:
        return sessions.open_session(fleet, route)
    if not closing_on_host(route):
        victims = [guard.session_of(fleet, victim) for victim in decision.evict]
        for victim in victims or _abandoned(route)[:1]:
            sessions.close(fleet, victim, "its room is needed for another session")
    return None


def seat(
    fleet: Fleet, segment: Segment, stream: Stream, session: Session, decision: Run | Open
) -> Route:
    """Admits and books the stream as the decision says. Gives the segment's route."""
    note_placement(fleet, segment, session, decision, warm=session.stream is stream)
    if session is stream.session and segment.work is stream.work and stream.home:
        return stream.home
    route = guard.route_through(segment.routes(session.device), session)
    stream.work = segment.work
    if isinstance(decision, Run) and decision.home is not None:
        bookings.rehome(fleet, stream, guard.route_of(fleet, decision.home))
    else:
        bookings.rehome(fleet, stream, route)
        bookings.take(stream, session)
    bookings.admit(fleet, stream)
    return route


def note_placement(
    fleet: Fleet, segment: Segment, session: Session, decision: Run | Open, *, warm: bool
) -> None:
    segment.start = "cold" if session.state == "opening" else "warm" if warm else "reused"
    action = "open" if isinstance(decision, Open) else "run"
    fleet.journal.note(
        fleet.now, action, decision.reason, segment.source, segment.seq, session, decision.weighed
    )


def refuse(fleet: Fleet, stream: Stream, seq: int | None, refusal: Refuse) -> None:
    bookings.withdraw(fleet, stream)
    stream.refused_until = fleet.now + refusal.retry_after_s
    stream.refusal = refusal.reason
    fleet.journal.note(fleet.now, "refuse", refusal.reason, stream, seq, None, refusal.weighed)


def _turn_away(fleet: Fleet, segment: Segment, stream: Stream, refusal: Refuse) -> None:
    refuse(fleet, stream, segment.seq, refusal)
    fleet.reject(segment, Refusal.NO_CAPACITY, refusal.reason, refusal.retry_after_s)


def _place_leftover(fleet: Fleet, segment: Segment, stream: Stream) -> None:
    """A segment that was accepted before its stream was shed borrows any session that fits."""
    for device in fleet.devices:
        for route in segment.routes(device):
            if route.sessions:
                session = min(route.sessions, key=lambda session: session.pending)
                decision = Run(session, "accepted before its stream was turned away")
                note_placement(fleet, segment, session, decision, warm=session.stream is stream)
                running.enqueue(fleet, segment, session, route)
                return
    _park(fleet, segment, stream, stream.refusal)


def _park(fleet: Fleet, segment: Segment, stream: Stream, why: str) -> None:
    hopeful = stream.admitted or segment.retries or _room_is_coming(fleet)
    segment.shunned = None
    if hopeful and fleet.now - max(segment.arrived_at, segment.failed_at) < PATIENCE_S:
        fleet.parked.append(segment)
    else:
        _turn_away(fleet, segment, stream, Refuse(why, retry_after_s=RETRY_AFTER_S))


def _room_is_coming(fleet: Fleet) -> bool:
    """Whether a session is closing, or a device that isn't quarantined is about to serve."""
    return any(
        device.closing or not (device.trouble or device in fleet.devices)
        for device in fleet.known_devices.values()
    )


def _recovering(fleet: Fleet) -> bool:
    """Whether no device takes streams now, but one is about to."""
    return not any(device.accepting for device in fleet.devices) and any(
        not device.draining for device in fleet.known_devices.values()
    )


def closing_on_host(route: Route) -> bool:
    return any(device.closing for device in route.device.host.devices)


def _abandoned(route: Route) -> list[Session]:
    """The device's idle sessions that belong to no stream, longest unused first."""
    idle = (s for s in route.device.sessions if not (s.stream or s.pending) and s.state == "idle")
    return sorted(idle, key=lambda session: session.used_at)
