"""libnvidia-ml, for one GPU that can hang, fall off the bus or raise an Xid on demand."""

import ctypes
import time
from ctypes import c_uint64

from tests.support.stand_in import UUID
from tests.support.stand_in.calls import FUNCTIONS, answer, export, note, put, setting, take

NOT_SUPPORTED, NOT_FOUND, DRIVER_NOT_LOADED, TIMEOUT, GPU_IS_LOST = 3, 6, 9, 10, 15
STATUSES = {"lost": GPU_IS_LOST, "unsupported": NOT_SUPPORTED}
HANDLE = 0x10
IDLE_AND_POWER_CAPPED = 0b101


def _status():
    if setting("nvml") == "hung":
        note("hung")
    while setting("nvml") == "hung":
        time.sleep(0.05)
    return STATUSES.get(setting("nvml"), 0)


def _reading(name, *values, kind=ctypes.c_uint32):
    """Exports a query that fills in consecutive values at its first pointer."""

    def query(gpu, out):
        (kind * len(values)).from_address(out)[:] = values
        return _status()

    FUNCTIONS[name] = query


_reading("nvmlDeviceGetDecoderUtilization", 40)
_reading("nvmlDeviceGetEncoderUtilization", 0)
_reading("nvmlDeviceGetUtilizationRates", 7, 3)
_reading("nvmlDeviceGetEncoderStats", 0)
_reading("nvmlDeviceGetPowerUsage", 70_500)
_reading("nvmlDeviceGetMemoryInfo", 16 << 30, 15 << 30, 1 << 30, kind=c_uint64)
_reading("nvmlDeviceGetCurrentClocksEventReasons", IDLE_AND_POWER_CAPPED, kind=c_uint64)
_reading("nvmlDeviceRegisterEvents")
answer(0, "nvmlShutdown")


@export
def nvmlInitWithFlags():
    return DRIVER_NOT_LOADED if setting("nvml") == "not loaded" else 0


@export
def nvmlDeviceGetCount_v2(out):
    put(out, 1)


@export
def nvmlDeviceGetHandleByIndex_v2(index, out):
    put(out, HANDLE, c_uint64)
    return GPU_IS_LOST if _status() == GPU_IS_LOST else 0


@export
def nvmlDeviceGetHandleByUUID(uuid, out):
    known = ctypes.string_at(uuid).decode() == UUID
    return nvmlDeviceGetHandleByIndex_v2(0, out) if known else NOT_FOUND


@export
def nvmlDeviceGetUUID(gpu, out):
    ctypes.memmove(out, UUID.encode(), len(UUID))


@export
def nvmlDeviceGetName(gpu, out):
    ctypes.memmove(out, b"Stand-in", 8)


@export
def nvmlDeviceGetTemperature(gpu, sensor, out):
    put(out, 55)
    return _status()


@export
def nvmlEventSetCreate(out):
    put(out, HANDLE, c_uint64)
    return _status()


@export
def nvmlEventSetWait_v2(events, out):
    xid = take("xid")
    put(out + 16, int(xid or 0), c_uint64)
    return 0 if xid else TIMEOUT
