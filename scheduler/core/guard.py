"""Asking the policy. One that raises or answers nonsense costs a warning and a plain fallback."""

from collections.abc import Iterator
from math import isfinite

from policies import cost, gaps, view
from policies.base import Policy
from policies.decisions import Chore, Open, Placement, Refuse, Run, Weighed
from policies.least_sessions import LeastSessions
from scheduler.core.fleet import Fleet
from scheduler.core.routes import Route
from scheduler.core.state import Device, Segment, Session, Stream

FALLBACK = LeastSessions()
MOST_CHORES = 10_000


class Nonsense(Exception):
    """An answer that can't be carried out."""


def queue_limit(policy: Policy) -> int:
    limit = policy.queue_limit
    return limit if isinstance(limit, int) and limit > 0 else Policy.queue_limit


def place(fleet: Fleet, segment: Segment, stream: Stream) -> Placement:
    try:
        decision = fleet.policy.place(segment, fleet)
        if not _is_routine(segment, stream, decision):
            _vet(fleet, segment, decision)
    except Exception as error:
        complain(fleet, "place", error)
        return FALLBACK.place(segment, fleet)
    return decision


def _is_routine(segment: Segment, stream: Stream, decision: Placement) -> bool:
    """Whether it just runs the segment on its stream's own session, as nearly all do."""
    return (
        type(decision) is Run
        and decision.session is stream.session is not None
        and segment.work is stream.work
        and type(decision.reason) is str
        and not (decision.weighed or decision.home)
    )


def fill(fleet: Fleet, chunk: Segment) -> Run | Open | None:
    try:
        decision = fleet.policy.fill(chunk, fleet)
        if decision is not None:
            require(not isinstance(decision, Refuse), "a chunk can wait but can't be refused")
            _vet(fleet, chunk, decision)
    except Exception as error:
        complain(fleet, "fill", error)
        return gaps.fill(chunk, fleet)
    return decision


def order(fleet: Fleet, segment: Segment) -> float:
    try:
        rank = fleet.policy.order(segment)
        if not isfinite(rank):
            raise Nonsense("the rank is not finite")
    except Exception as error:
        complain(fleet, "order", error)
        return segment.arrived_at
    return rank


def grant(fleet: Fleet, segment: Segment) -> int:
    try:
        threads = fleet.policy.grant(segment, fleet)
        if type(threads) is not int or not 0 <= threads <= cost.MAX_THREADS:
            raise Nonsense(f"{threads!r} is not from 0 to {cost.MAX_THREADS} threads")
    except Exception as error:
        complain(fleet, "grant", error)
        return FALLBACK.grant(segment, fleet)
    return threads


def chores(fleet: Fleet) -> Iterator[Chore]:
    try:
        for done, chore in enumerate(fleet.policy.upkeep(fleet)):
            require(done < MOST_CHORES, "the chores never end")
            require(isinstance(chore, Chore), f"a {type(chore).__name__} is not a chore")
            _vet_reasons(chore.reason, ())
            yield chore
    except Exception as error:
        complain(fleet, "upkeep", error)


def complain(fleet: Fleet, method: str, error: Exception) -> None:
    name = f"{type(fleet.policy).__name__}.{method}"
    fleet.warn(method, f"{name} failed, so a fallback decided: {type(error).__name__}: {error}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Nonsense(otherwise)


def session_of(fleet: Fleet, session: view.Session) -> Session:
    """The core's record behind a policy's view."""
    if not isinstance(session, Session) or session not in session.device.sessions:
        raise Nonsense("that is no open session")
    return session


def route_of(fleet: Fleet, route: view.Route) -> Route:
    if not isinstance(route, Route) or route.device not in fleet.devices:
        raise Nonsense("that is no route on a healthy device")
    require(route.sessions is route.kind.sessions.get(route.device), "that route is out of date")
    return route


def stream_of(fleet: Fleet, stream: view.Stream) -> Stream:
    if not isinstance(stream, Stream) or fleet.streams.get(stream.id) is not stream:
        raise Nonsense("that is no admitted stream")
    return stream


def route_through(routes: tuple[Route, ...], session: Session) -> Route:
    for route in routes:
        if route.kind is session.route.kind:
            return route
    raise Nonsense(f"session {session.id} was opened for another format or ladder")


def may_live_on(device: Device, stream: Stream) -> None:
    require(
        stream in device.streams or view.has_place(device, stream),
        f"device {device.id} is draining or at its stream limit",
    )


def vet_retry_after(seconds: object) -> None:
    require(isinstance(seconds, (int, float)) and 0 < seconds <= 3600, "retry within an hour")


def _vet(fleet: Fleet, segment: Segment, decision: object) -> None:
    source = segment.source
    if isinstance(decision, Run):
        session = session_of(fleet, decision.session)
        home = route_through(segment.routes(session.device), session)
        if decision.home is not None:
            home = route_of(fleet, decision.home)
    elif isinstance(decision, Open):
        home = route_of(fleet, decision.route)
        for victim in decision.evict:
            session_of(fleet, victim)
    elif isinstance(decision, Refuse):
        vet_retry_after(decision.retry_after_s)
        return _vet_reasons(decision.reason, decision.weighed)
    else:
        raise Nonsense(f"a {type(decision).__name__} is not Run, Open or Refuse")
    if not (isinstance(source, Stream) and home is source.home and segment.work is source.work):
        require(home in segment.routes(home.device), "that route is for another format or ladder")
        if isinstance(source, Stream):
            may_live_on(home.device, source)
    return _vet_reasons(decision.reason, decision.weighed)


def _vet_reasons(reason: object, weighed: object) -> None:
    if not (isinstance(reason, str) and isinstance(weighed, (list, tuple))):
        raise Nonsense("the reason must be text, and what was weighed a list")
    for one in weighed:
        require(
            isinstance(one, Weighed)
            and isinstance(one.device, str)
            and isinstance(one.reason, str)
            and (one.score_s is None or isfinite(one.score_s)),
            "each device weighed must be a Weighed(id, seconds or None, reason)",
        )
