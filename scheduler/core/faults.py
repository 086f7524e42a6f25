"""Bad news from workers, sorted by whose fault it is: the input's, a budget's or the device's."""

from policies.view import has_place
from scheduler.core import bookings, health, results, retries, running, sessions
from scheduler.core.commands import Refusal, Warn
from scheduler.core.events import OpenFailed, SegmentFailed
from scheduler.core.fleet import Fleet
from scheduler.core.state import Device, Segment, Session, Stream
from workers.contract.faults import Fault
from workers.contract.hardware import MediaPath

INPUT_FAULTS = {Fault.BAD_MEDIA: Refusal.BAD_MEDIA, Fault.OVER_LIMIT: Refusal.OVER_LIMIT}


def on_open_failed(fleet: Fleet, event: OpenFailed) -> None:
    session = fleet.sessions.get(event.session)
    if session is None or session.state != "opening":
        return
    if event.fault in (Fault.CONTEXT_LOST, Fault.WORKER_LOST):
        health.kill(fleet, session.worker, event.detail, {})
        return
    waiting = [segment for segment in session.device.queue if segment.session is session]
    for segment in waiting:
        running.release(fleet, segment)
    sessions.remove(fleet, session)
    _answer(fleet, session, waiting, event.fault, event.detail)


def on_segment_failed(fleet: Fleet, event: SegmentFailed) -> None:
    segment = results.running_segment(fleet, event.segment, event.session)
    if segment is None:
        return
    session = segment.session
    if event.fault in (Fault.CONTEXT_LOST, Fault.WORKER_LOST):
        suspects = health.running_on(session.worker, retries.CRASH)
        health.kill(fleet, session.worker, event.detail, suspects)
        return
    running.release(fleet, segment)
    if event.fault not in INPUT_FAULTS:
        sessions.close(fleet, session, f"a segment failed on it: {event.detail}")
    _answer(fleet, session, [segment], event.fault, event.detail)
    fleet.changed = True
    running.dispatch(fleet, session.device)


def _answer(
    fleet: Fleet, session: Session, segments: list[Segment], fault: Fault, detail: str
) -> None:
    if fault in INPUT_FAULTS:
        for segment in segments:
            retries.give_up(fleet, segment, INPUT_FAULTS[fault], detail)
        return
    on_gpu = session.route.kind.key.path is not MediaPath.SOFTWARE
    to_software = fault is Fault.NEEDS_SOFTWARE and on_gpu
    explained = to_software or _learn_budget(fleet, session, fault)
    # An input that fails everywhere should cost its devices one strike, not one for each try.
    news = not explained and not any(segment.errors for segment in segments)
    for segment in segments:
        segment.errors += not explained
        if to_software or (on_gpu and segment.errors == retries.MOST_ERRORS - 1 and session.live):
            _use_software(fleet, segment)
        elif not explained:
            _shun(fleet, segment, session.device)
        retries.retry(fleet, segment, detail)
    if news:
        health.strike(fleet, session.device, detail)


def _shun(fleet: Fleet, segment: Segment, device: Device) -> None:
    """Sends the next try elsewhere, if there is an elsewhere, since the device may be at fault."""
    source = segment.source
    others = [d for d in fleet.devices if d is not device and d.accepting and segment.routes(d)]
    if isinstance(source, Stream) and any(has_place(other, source) for other in others):
        segment.shunned = device
        bookings.rehome(fleet, source, None)


def _use_software(fleet: Fleet, segment: Segment) -> None:
    """For the rest of its stream or job too, until the format changes."""
    work = fleet.catalog.work(segment.work.shape, live=segment.work.live, software=True)
    if not any(work.routes(device) for device in fleet.devices):
        segment.errors += 1
        return
    source = segment.source
    segment.work = source.work = work
    if isinstance(source, Stream):
        bookings.rehome(fleet, source, None)


def _learn_budget(fleet: Fleet, session: Session, fault: Fault) -> bool:
    """Takes what is held now as all that there is, if the fault says that it ran out."""
    device, route = session.device, session.route
    still_held = session.id in fleet.sessions
    if fault is Fault.OUT_OF_MEMORY and route.memory_bytes:
        held = device.held_memory_bytes - still_held * route.memory_bytes
        device.memory_ceiling_bytes, device.memory_ran_out_at = held, fleet.now
        fleet.warn("memory", f"device {device.id} ran out of memory; it takes fewer sessions")
        return True
    if fault is Fault.NVENC_CAP and route.nvenc_sessions:
        host = device.host
        cap = host.nvenc_sessions - still_held * route.nvenc_sessions
        if cap != host.nvenc_cap:
            fleet.commands.append(Warn(f"host {host.id} allows us only {cap} NVENC sessions"))
        host.nvenc_cap, host.nvenc_cap_met_at = cap, fleet.now
        return True
    return False
