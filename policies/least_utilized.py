"""Each segment goes to the device that reports the lowest utilisation."""

from collections.abc import Sequence

from policies.baseline import Baseline
from policies.view import Device, Fleet


class LeastUtilized(Baseline):
    def choose(self, devices: Sequence[Device], fleet: Fleet) -> tuple[Device, str]:
        return min(devices, key=lambda device: device.utilization), "the lowest utilisation"
