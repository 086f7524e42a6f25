"""libnvidia-encode, as API 13.0 lays it out, with x264 and x265 behind it."""

import os
from ctypes import c_uint8, c_uint32, c_uint64
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support.stand_in import cuda
from tests.support.stand_in.calls import (
    address_of,
    answer,
    export,
    folder,
    get,
    new_handle,
    note,
    objects,
    put,
    setting,
    structure,
)

UNSUPPORTED_DEVICE = 2
FORCE_IDR, END_OF_STREAM = 2, 8
P_PICTURE, IDR_PICTURE = 0, 3
CAPS = {16: 4096, 17: 4096, 45: 145, 46: 49, 49: 1}  # Largest, smallest, engines.
# By the first word of each GUID.
CODECS = {0x6BC82762: "h264", 0x790CDC88: "hevc"}
PRESETS = (0xFC0A8D3E, 0xF581CFB8, 0x36850110, 0x90A7B826, 0x21C6E6B4, 0x8E75C279, 0x84848C12)
RATE_CONTROLS = ("constqp", "vbr", "cbr")
ENCODERS = {
    "h264": ("libx264", {"x264-params": "scenecut=0:keyint=infinite"}),
    "hevc": ("libx265", {"x265-params": "scenecut=0:keyint=-1:pools=none:log-level=none"}),
}
NEARLY_LOSSLESS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "8", "forced-idr": "1"}
FUNCTION_SLOTS = {
    "GetEncodeCaps": 7,
    "InitializeEncoder": 11,
    "CreateBitstreamBuffer": 14,
    "DestroyBitstreamBuffer": 15,
    "EncodePicture": 16,
    "LockBitstream": 17,
    "UnlockBitstream": 18,
    "MapInputResource": 25,
    "UnmapInputResource": 26,
    "DestroyEncoder": 27,
    "OpenEncodeSessionEx": 29,
    "RegisterResource": 30,
    "UnregisterResource": 31,
    "ReconfigureEncoder": 32,
    "GetLastErrorString": 37,
    "SetIOCudaStreams": 38,
    "GetEncodePresetConfigEx": 39,
}

Setup = structure(
    codec=(4, c_uint32),
    preset=(20, c_uint32),
    width=(36, c_uint32),
    height=(40, c_uint32),
    fps_numerator=(52, c_uint32),
    fps_denominator=(56, c_uint32),
    config=(88, c_uint64),
    tuning=(136, c_uint32),
)
Config = structure(
    gop=(20, c_uint32),
    p_interval=(24, c_uint32),
    rate_control=(44, c_uint32),
    bitrate=(60, c_uint32),
    max_bitrate=(64, c_uint32),
    buffer_bits=(68, c_uint32),
    quality=(128, c_uint8),
    h264_idr_period=(176, c_uint32),
    hevc_idr_period=(188, c_uint32),
)
Input = structure(
    flags=(16, c_uint32), stamp=(24, c_uint64), surface=(40, c_uint64), output=(48, c_uint64)
)
Locked = structure(
    output=(8, c_uint64),
    size=(36, c_uint32),
    stamp=(40, c_uint64),
    address=(56, c_uint64),
    picture_type=(64, c_uint32),
)


class Session:
    def __init__(self):
        self.drained = False
        self.permit = folder() / f"session-{os.getpid()}-{id(self)}"
        self.permit.touch()

    def start(self, setup):
        name, options = ENCODERS[CODECS[setup.codec]]
        self.codec = codec = av.CodecContext.create(name, "w")
        codec.width, codec.height, codec.pix_fmt = setup.width, setup.height, "yuv420p"
        codec.time_base, codec.thread_count = Fraction(1, 30), 1
        codec.options = options | NEARLY_LOSSLESS

    def encode(self, surface, output, stamp, idr):
        address, pitch = surface
        rows = cuda.rows_at(address, self.codec.height * 3 // 2, pitch)[:, : self.codec.width]
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rows), "nv12")
        frame = frame.reformat(format="yuv420p", threads=1)
        frame.pts, frame.pict_type = stamp, int(idr)
        (packet,) = self.codec.encode(frame)
        output.update(packet=packet, stamp=stamp)


def _describe(setup):
    config, codec = Config(setup.config), CODECS[setup.codec]
    return {
        "codec": codec,
        "size": [setup.width, setup.height],
        "fps": [setup.fps_numerator, setup.fps_denominator],
        "preset": PRESETS.index(setup.preset) + 1,
        "tuning": setup.tuning,
        "b_frames": config.p_interval - 1,
        "gop": min(config.gop, getattr(config, f"{codec}_idr_period") or config.gop),
        "rate_control": RATE_CONTROLS[config.rate_control],
        **{name: getattr(config, name) for name in ("bitrate", "max_bitrate", "buffer_bits")},
        "quality": config.quality,
    }


answer(0, "nvEncUnlockBitstream nvEncUnmapInputResource nvEncGetEncodePresetConfigEx")
answer(0, "nvEncUnregisterResource nvEncDestroyBitstreamBuffer")
answer(0, "nvEncGetLastErrorString")


@export
def NvEncodeAPIGetMaxSupportedVersion(out):
    put(out, 13 << 4)


@export
def NvEncodeAPICreateInstance(table):
    put(table + 8, 1, c_uint64)  # The library checks only that the first is there.
    for name, slot in FUNCTION_SLOTS.items():
        put(table + 8 + 8 * slot, address_of(f"nvEnc{name}"), c_uint64)


@export
def nvEncOpenEncodeSessionEx(options, out):
    if not setting("nvenc"):
        return UNSUPPORTED_DEVICE
    owners = [permit.name.split("-")[1] for permit in folder().glob("session-*")]
    if sum(Path("/proc", pid).exists() for pid in owners) >= setting("nvenc_sessions"):
        note("session_refused")
        return setting("cap_status")
    new_handle(out, Session())
    return 0


@export
def nvEncDestroyEncoder(handle):
    if handle:
        objects.pop(handle).permit.unlink()


@export
def nvEncGetEncodeCaps(handle, guid_start, guid_end, query, out):
    put(out, CAPS.get(get(query + 4), 0))


@export
def nvEncInitializeEncoder(handle, setup):
    note("encoder", **_describe(Setup(setup)))
    objects[handle].start(Setup(setup))


@export
def nvEncReconfigureEncoder(handle, change):
    note("encoder_reconfigured", **_describe(Setup(change + 8)))


@export
def nvEncSetIOCudaStreams(handle, input_stream):
    objects[handle].stream = cuda.stream(get(input_stream, c_uint64))


@export
def nvEncCreateBitstreamBuffer(handle, request):
    new_handle(request + 16, {})


@export
def nvEncRegisterResource(handle, request):
    new_handle(request + 32, (get(request + 24, c_uint64), get(request + 16)))


@export
def nvEncMapInputResource(handle, request):
    put(request + 24, get(request + 16, c_uint64), c_uint64)


@export
def nvEncEncodePicture(handle, address):
    session, picture = objects[handle], Input(address)
    note("picture", flags=picture.flags, width=session.codec.width)
    if picture.flags & END_OF_STREAM:
        session.drained = True
        return
    obeys = not session.drained or setting("nvenc_survives_drain")
    idr = bool(picture.flags & FORCE_IDR) and obeys
    work = objects[picture.surface], objects[picture.output], picture.stamp, idr
    session.stream.queue(lambda: session.encode(*work))


@export
def nvEncLockBitstream(handle, address):
    objects[handle].stream.run()
    locked = Locked(address)
    output = objects[locked.output]
    packet = output["packet"]
    locked.address, locked.size, locked.stamp = packet.buffer_ptr, packet.size, output["stamp"]
    locked.picture_type = IDR_PICTURE if packet.is_keyframe else P_PICTURE
