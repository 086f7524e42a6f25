"""A stream stays on the device that had the fewest sessions when it began."""

from collections.abc import Sequence

from policies.baseline import Baseline
from policies.view import Device, Fleet


class LeastSessions(Baseline):
    sticky = True

    def choose(self, devices: Sequence[Device], fleet: Fleet) -> tuple[Device, str]:
        return min(devices, key=lambda device: len(device.sessions)), "the fewest sessions"
