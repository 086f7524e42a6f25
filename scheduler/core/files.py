"""Jobs' chunks: they wait here, the jobs taking turns, until the policy finds each a gap.

Priority has had its say by then: the job queue lets only so many chunks in at once.
"""

from bisect import insort
from heapq import nsmallest
from math import inf
from operator import attrgetter

from scheduler.core import guard, placing, running
from scheduler.core.commands import Refusal
from scheduler.core.events import ChunkQueued, JobEnded
from scheduler.core.fleet import Fleet
from scheduler.core.state import Job, Segment

JOBS_TRIED = 3
"""The first job may need hardware that is busy, while the next could run."""
LEAST_DURATION_S = 0.01
FORGET_AFTER_S = 600.0


def on_chunk(fleet: Fleet, event: ChunkQueued) -> None:
    job = fleet.jobs.get(event.job)
    if job is None:
        work = fleet.catalog.work(event.shape, live=False)
        job = fleet.jobs[event.job] = Job(event.job, work)
    elif event.shape != job.work.shape:
        job.work = fleet.catalog.work(event.shape, live=False)
    if not job.pending:
        job.served_at = fleet.now
    job.encoder = job.encoder or event.encoder
    job.pending += 1
    duration_s = max(event.duration_s, LEAST_DURATION_S)
    chunk = Segment(event.segment, job, event.index, job.work, duration_s, fleet.now, inf)
    fleet.segments[chunk.id] = chunk
    wait(fleet, chunk, job)


def on_ended(fleet: Fleet, event: JobEnded) -> None:
    job = fleet.jobs.pop(event.job, None)
    if job is None:
        return
    job.ended = True
    fleet.waiting_jobs.pop(job, None)
    queued = [chunk for device in fleet.devices for chunk in device.queue if chunk.source is job]
    for chunk in queued:
        running.release(fleet, chunk)
    for chunk in job.waiting + queued:
        fleet.reject(chunk, Refusal.ENDED, "its job was ended")
    job.waiting.clear()
    fleet.changed = True


def wait(fleet: Fleet, chunk: Segment, job: Job) -> None:
    insort(job.waiting, chunk, key=lambda waiting: waiting.seq or 0)
    fleet.waiting_jobs[job] = None
    fleet.changed = True


def place_waiting(fleet: Fleet) -> None:
    while fleet.devices and any(
        _place_next(fleet, job)
        for job in nsmallest(JOBS_TRIED, fleet.waiting_jobs, key=attrgetter("served_at"))
    ):
        pass


def expire(fleet: Fleet) -> None:
    since = fleet.now - FORGET_AFTER_S
    for job in [job for job in fleet.jobs.values() if not job.pending and job.served_at < since]:
        del fleet.jobs[job.id]


def _place_next(fleet: Fleet, job: Job) -> bool:
    chunk = job.waiting[0]
    if not _can_ever_run(fleet, chunk):
        job.encoder = None  # Its encoder is gone. `Deliver` tells whoever joins the chunks.
        if not _can_ever_run(fleet, chunk):
            _pop(fleet, job)
            fleet.reject(chunk, Refusal.FAILED, "no device can run this format")
            return True
    decision = guard.fill(fleet, chunk)
    session = decision and placing.session_for(fleet, decision)
    if not (decision and session):
        return False
    route = guard.route_through(chunk.routes(session.device), session)
    placing.note_placement(fleet, chunk, session, decision, warm=session.job == job.id)
    session.job = job.id
    job.encoder = route.kind.key.path.encoder
    job.served_at = fleet.now
    running.enqueue(fleet, chunk, session, route)
    _pop(fleet, job)
    return True


def _pop(fleet: Fleet, job: Job) -> None:
    del job.waiting[0]
    if not job.waiting:
        del fleet.waiting_jobs[job]


def _can_ever_run(fleet: Fleet, chunk: Segment) -> bool:
    """A device that has yet to finish its first self-test might."""
    return any(
        chunk.routes(device) or not (device.proof or device.trouble)
        for device in fleet.known_devices.values()
    )
