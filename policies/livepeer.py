"""The rule of go-livepeer's balancer: a stream stays where the fewest output pixels were booked."""

from collections.abc import Sequence

from policies.baseline import Baseline
from policies.decisions import Refuse
from policies.view import Device, Fleet


class Livepeer(Baseline):
    sticky = True
    queue_limit = 5  # One running and four queued.

    def __init__(self, max_sessions: int | None = None) -> None:
        self._max_sessions = max_sessions
        self._cursor = 0

    def choose(self, devices: Sequence[Device], fleet: Fleet) -> tuple[Device, str] | Refuse:
        sessions = sum(session.live for device in fleet.devices for session in device.sessions)
        if self._max_sessions is not None and sessions >= self._max_sessions:
            return Refuse(f"the node has its limit of {self._max_sessions} sessions")
        start = self._cursor % len(devices)
        self._cursor += 1
        from_cursor = [*devices[start:], *devices[:start]]
        return min(from_cursor, key=_booked_pixels), "the fewest output pixels booked"


def _booked_pixels(device: Device) -> float:
    """A stream counts for as long as its session is open, though it may have left."""
    return sum(s.stream.work.output_pixels_per_s for s in device.sessions if s.stream)
