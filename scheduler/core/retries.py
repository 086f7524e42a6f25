"""What becomes of a segment whose run went wrong: another try, a try alone, or a refusal.

A worker's crash casts suspicion on all that it was running. A suspect then runs with a worker to
itself, where it can harm nobody and where another crash can only be its own doing.
"""

from scheduler.core import files, running
from scheduler.core.commands import Refusal
from scheduler.core.fleet import Fleet
from scheduler.core.state import Job, Segment

MOST_ERRORS = 3
MOST_RETRIES = 50
CRASH = 1.0
HANG = 1.5
KILL = 0.1
"""The suspicion from a kill that came from outside. It counts: the kernel kills for memory."""
GUILTY = 3.0


def retry(fleet: Fleet, segment: Segment, reason: str) -> None:
    """For a segment that has been released from its session."""
    source = segment.source
    segment.retries += 1
    segment.failed_at = fleet.now
    if source.ended:
        fleet.reject(segment, Refusal.ENDED, "it was ended")
    elif segment.errors >= MOST_ERRORS or segment.retries > MOST_RETRIES:
        give_up(fleet, segment, Refusal.FAILED, f"{segment.retries} tries failed: {reason}")
    else:
        fleet.journal.note(fleet.now, "retry", reason, source, segment.seq, segment.session)
        if isinstance(source, Job):
            files.wait(fleet, segment, source)
        else:
            fleet.parked.append(segment)
            fleet.changed = True


def give_up(fleet: Fleet, segment: Segment, refusal: Refusal, detail: str) -> None:
    fleet.journal.note(fleet.now, "fail", detail, segment.source, segment.seq, segment.session)
    fleet.reject(segment, refusal, detail)


def rescue(fleet: Fleet, segment: Segment, reason: str, suspicion: float) -> None:
    """Takes a segment from a session that is gone."""
    running.release(fleet, segment)
    if segment.alone:
        segment.suspicion += suspicion
    elif suspicion:
        segment.suspicion = min(segment.suspicion + suspicion, CRASH)
        segment.alone = segment.suspicion >= CRASH
    if suspicion and segment.suspicion >= (CRASH if segment.source.convicted else CRASH + GUILTY):
        segment.source.convicted = True
        give_up(fleet, segment, Refusal.CRASHES_WORKERS, f"this input crashes workers: {reason}")
    else:
        retry(fleet, segment, reason)
