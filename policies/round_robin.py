"""Each segment goes to the next device."""

from collections.abc import Sequence

from policies.baseline import Baseline
from policies.view import Device, Fleet


class RoundRobin(Baseline):
    def __init__(self) -> None:
        self._turn = -1

    def choose(self, devices: Sequence[Device], fleet: Fleet) -> tuple[Device, str]:
        self._turn += 1
        return devices[self._turn % len(devices)], "its turn"
