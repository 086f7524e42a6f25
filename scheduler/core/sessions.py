"""Opening and closing sessions, and the memory and NVENC sessions that they hold meanwhile."""

from scheduler.core import bookings
from scheduler.core.commands import CloseSession, OpenSession
from scheduler.core.events import SessionClosed
from scheduler.core.fleet import Fleet
from scheduler.core.routes import Route
from scheduler.core.state import Session

OPEN_TIME_GAIN = 0.3


def open_session(fleet: Fleet, route: Route) -> Session:
    device, now = route.device, fleet.now
    started = (worker for worker in device.workers if worker.started)
    worker = min(started, key=lambda worker: (worker.suspects, len(worker.sessions)))
    if not device.opening:
        device.open_progress_at = now
    device.opening += 1
    device.opens_end_at = max(device.opens_end_at, now) + device.open_s
    key = route.kind.key
    session = Session(
        next(fleet.numbers), device, worker, route, key.live, now, device.opens_end_at, now
    )
    fleet.sessions[session.id] = session
    worker.sessions[session] = device.sessions[session] = None
    route.sessions.append(session)
    device.held_memory_bytes += route.memory_bytes
    device.host.nvenc_sessions += route.nvenc_sessions
    fleet.commands.append(OpenSession(session.id, worker.id, key, route.shape))
    return session


def mark_open(fleet: Fleet, session: Session, open_s: float) -> None:
    device = session.device
    # Opens run one after another, and the wait behind the others is no part of this one's cost.
    own_s = min(open_s, fleet.now - device.open_progress_at)
    device.open_s += OPEN_TIME_GAIN * (own_s - device.open_s)
    session.state = "idle"
    session.ready_at = session.used_at = fleet.now
    _end_open(fleet, session)
    fleet.changed = True


def close(fleet: Fleet, session: Session, reason: str) -> None:
    """Leaves alone a session that is opening or has work. Its budgets last until it is closed."""
    if session.state == "idle" and not session.pending:
        fleet.journal.note(fleet.now, "close", reason, session.stream, session=session)
        _retire(session)
        session.state, session.used_at = "closing", fleet.now
        session.device.closing[session] = None
        fleet.commands.append(CloseSession(session.id, session.worker.id))


def on_closed(fleet: Fleet, event: SessionClosed) -> None:
    session = fleet.sessions.get(event.session)
    if session and session.state == "closing":
        remove(fleet, session)


def remove(fleet: Fleet, session: Session) -> None:
    """Forgets a session that no longer exists in its worker."""
    device = session.device
    if session.state == "closing":
        del device.closing[session]
    else:
        _retire(session)
    if session.state == "opening":
        _end_open(fleet, session)
    del fleet.sessions[session.id], session.worker.sessions[session]
    device.held_memory_bytes -= session.route.memory_bytes
    device.host.nvenc_sessions -= session.route.nvenc_sessions
    fleet.changed = True


def _retire(session: Session) -> None:
    bookings.disown(session)
    del session.device.sessions[session]
    session.route.sessions.remove(session)


def _end_open(fleet: Fleet, session: Session) -> None:
    device = session.device
    device.opening -= 1
    device.open_progress_at = fleet.now
    device.opens_end_at = fleet.now + device.opening * device.open_s
