"""What is done once a second: expiry, the watch on devices, and the policy's chores."""

from policies.decisions import Chore, Close, Move, Prewarm, Shed
from scheduler.core import bookings, files, guard, health, learned, running, sessions, streams
from scheduler.core.fleet import Fleet

TICK_S = 1.0
ABANDONED_AFTER_S = 900.0
"""Whatever the policy, a session that belongs to no stream closes when this long unused."""


def tick(fleet: Fleet) -> None:
    streams.expire(fleet)
    files.expire(fleet)
    for device in fleet.known_devices.values():
        learned.expire(device, fleet.now)
        health.watch(fleet, device)
    for chore in guard.chores(fleet):
        try:
            _do(fleet, chore)
        except guard.Nonsense as error:
            guard.complain(fleet, "upkeep", error)
    _close_unwanted(fleet)
    for device in fleet.devices:
        running.dispatch(fleet, device)
    fleet.changed = True


def _do(fleet: Fleet, chore: Chore) -> None:
    match chore:
        case Prewarm():
            route = guard.route_of(fleet, chore.route)
            if route.can_open and not fleet.parked:  # Waiting segments have first call on room.
                session = sessions.open_session(fleet, route)
                fleet.journal.note(fleet.now, "prewarm", chore.reason, session=session)
        case Close():
            sessions.close(fleet, guard.session_of(fleet, chore.session), chore.reason)
        case Move():
            _move(fleet, chore)
        case Shed():
            _shed(fleet, chore)


def _move(fleet: Fleet, move: Move) -> None:
    stream, session = guard.stream_of(fleet, move.stream), guard.session_of(fleet, move.session)
    route = guard.route_through(stream.work.routes(session.device), session)
    guard.require(session.spare, f"session {session.id} is not spare")
    guard.may_live_on(session.device, stream)
    bookings.rehome(fleet, stream, route)
    bookings.take(stream, session)
    fleet.journal.note(fleet.now, "move", move.reason, stream, session=session)


def _shed(fleet: Fleet, shed: Shed) -> None:
    stream = guard.stream_of(fleet, shed.stream)
    guard.vet_retry_after(shed.retry_after_s)
    fleet.journal.note(fleet.now, "shed", shed.reason, stream, session=stream.session)
    fleet.warn("shed", f"stream {stream.id} was shed: {shed.reason}")
    bookings.withdraw(fleet, stream)
    stream.refused_until, stream.refusal = fleet.now + shed.retry_after_s, shed.reason


def _close_unwanted(fleet: Fleet) -> None:
    since = fleet.now - ABANDONED_AFTER_S
    for device in fleet.devices:
        if device.draining:
            for session in [s for s in device.sessions if s.spare]:
                sessions.close(fleet, session, "its device is draining")
        else:
            for session in [s for s in device.sessions if s.used_at < since and not s.stream]:
                sessions.close(fleet, session, "nobody has used it for a long time")
