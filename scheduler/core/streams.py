"""A live stream's life: declared or first heard from, given deadlines, gone quiet, forgotten."""

from policies.decisions import Open, Refuse
from scheduler.core import bookings, guard, placing, running
from scheduler.core.commands import Admit, Decline, Refusal, Reject
from scheduler.core.events import SegmentArrived, StreamDeclared, StreamEnded
from scheduler.core.fleet import Fleet
from scheduler.core.routes import Work
from scheduler.core.state import Segment, Stream
from workers.contract.media import Shape

JITTER = 0.25
"""How early or late, as a share of its duration, a segment of a real-time sender may come."""
MOST_LEAD_S = 20.0
LEAST_DURATION_S = 0.01
USUAL_DURATION_S = 2.0
DECLARED_GRACE_S = 60.0
IDLE_AFTER_S = 10.0
"""Counted, like the next, from when a segment was overdue. A short hiccup costs no admission."""
FORGET_AFTER_S = 120.0
FRESH_S = 0.2
MOST_REMEMBERED = 10_000
"""Streams that are idle or refused."""


def on_segment(fleet: Fleet, event: SegmentArrived) -> None:
    now = fleet.now
    if event.stream not in fleet.streams and now - fleet.expired_at > FRESH_S:
        expire(fleet)  # So that no stream is refused for the sake of one that has left.
    stream = fleet.known_streams.get(event.stream) or _create(fleet, event.stream, event.shape)
    stream.priority = event.priority
    stream.duration_s = duration_s = max(event.duration_s, LEAST_DURATION_S)
    stream.due_at = now + duration_s * (1 + JITTER)
    if stream.quiet:
        bookings.set_quiet(stream, False)
    if stream.refused_until > now:
        wait_s = stream.refused_until - now
        fleet.commands.append(Reject(event.segment, Refusal.NO_CAPACITY, stream.refusal, wait_s))
    elif stream.pending >= fleet.queue_limit:
        detail = f"the stream already has {stream.pending} segments waiting"
        fleet.journal.note(now, "refuse", detail, stream, event.seq)
        fleet.commands.append(Reject(event.segment, Refusal.QUEUE_FULL, detail, duration_s))
    else:
        work = _work(fleet, stream, event.shape)
        arrived_at = now - event.age_s
        deadline = _deadline(stream, arrived_at)
        segment = Segment(event.segment, stream, event.seq, work, duration_s, arrived_at, deadline)
        segment.alone = stream.convicted
        fleet.segments[segment.id] = segment
        stream.pending += 1
        placing.place(fleet, segment, stream)


def on_declared(fleet: Fleet, event: StreamDeclared) -> None:
    stream = fleet.known_streams.get(event.stream)
    if event.shape is not None:
        stream = stream or _create(fleet, event.stream, event.shape)
        stream.due_at = max(stream.due_at, fleet.now + DECLARED_GRACE_S)
        fleet.commands.append(_reserve(fleet, stream, event.shape))
    if stream:
        stream.priority = event.priority


def on_ended(fleet: Fleet, event: StreamEnded) -> None:
    stream = fleet.known_streams.get(event.stream)
    if stream is None:
        return
    for segment in [s for d in fleet.devices for s in d.queue if s.source is stream]:
        running.release(fleet, segment)
        fleet.reject(segment, Refusal.ENDED, "its stream was ended")
    _forget(fleet, stream)
    fleet.changed = True


def expire(fleet: Fleet) -> None:
    """Streams leave without notice, so silence gives up the booking, then the admission."""
    now = fleet.expired_at = fleet.now
    surplus = len(fleet.known_streams) - len(fleet.streams) - MOST_REMEMBERED
    for stream in [s for s in fleet.known_streams.values() if s.due_at < now and not s.pending]:
        if not stream.quiet:
            bookings.set_quiet(stream, True)
        if now - stream.due_at > IDLE_AFTER_S + stream.duration_s:
            bookings.withdraw(fleet, stream)
        if not stream.admitted and (surplus > 0 or now - stream.due_at > FORGET_AFTER_S):
            surplus -= 1
            _forget(fleet, stream)


def _create(fleet: Fleet, name: str, shape: Shape) -> Stream:
    stream = fleet.known_streams[name] = Stream(name, fleet.catalog.work(shape, live=True))
    return stream


def _forget(fleet: Fleet, stream: Stream) -> None:
    stream.ended = True
    bookings.withdraw(fleet, stream)
    for session in list(stream.sessions):
        bookings.disown(session)
    del fleet.known_streams[stream.id]


def _work(fleet: Fleet, stream: Stream, shape: Shape) -> Work:
    if shape is stream.work.shape or shape == stream.work.shape:
        return stream.work
    return fleet.catalog.work(shape, live=True)


def _deadline(stream: Stream, arrived_at: float) -> float:
    """A sender that runs ahead of real time gets later deadlines, so it can't make others late."""
    duration_s = stream.duration_s
    lead_s = stream.paced_until - arrived_at
    if lead_s <= 0:
        lead_s = 0.0
    elif lead_s > MOST_LEAD_S:
        lead_s = MOST_LEAD_S
    stream.paced_until = arrived_at + lead_s + duration_s
    jitter_s = JITTER * duration_s
    return stream.paced_until - jitter_s if lead_s > jitter_s else arrived_at + duration_s


def _reserve(fleet: Fleet, stream: Stream, shape: Shape) -> Admit | Decline:
    """Places a stand-in for its first segment, which books the stream and warms a session."""
    now = fleet.now
    if stream.quiet:
        bookings.set_quiet(stream, False)
    if stream.refused_until > now:
        return Decline(stream.id, stream.refusal, stream.refused_until - now)
    work = _work(fleet, stream, shape)
    stand_in = Segment(0, stream, None, work, USUAL_DURATION_S, now, now + DECLARED_GRACE_S)
    decision = (
        guard.place(fleet, stand_in, stream) if fleet.devices else Refuse("no device is ready")
    )
    if isinstance(decision, Refuse):
        if stream.admitted:
            return Admit(stream.id)
        placing.refuse(fleet, stream, None, decision)
        return Decline(stream.id, decision.reason, decision.retry_after_s)
    if session := placing.session_for(fleet, decision):
        placing.seat(fleet, stand_in, stream, session, decision)
    elif isinstance(decision, Open) and not stream.admitted:
        return _await_room(fleet, stream, stand_in, decision)
    return Admit(stream.id)


def _await_room(fleet: Fleet, stream: Stream, stand_in: Segment, decision: Open) -> Admit | Decline:
    """Books a stream whose session can open once the sessions evicted for it have closed."""
    route = guard.route_of(fleet, decision.route)
    if not placing.closing_on_host(route):
        return Decline(stream.id, placing.NO_BUDGET, placing.RETRY_AFTER_S)
    stream.work = stand_in.work
    bookings.rehome(fleet, stream, route)
    bookings.admit(fleet, stream)
    return Admit(stream.id)
