"""A real daemon on a real GPU."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from scheduler.runtime import nvml
from tests.support import media
from tests.support.daemon import Daemon, wait_until

pytestmark = pytest.mark.gpu

STREAMS, SEGMENTS, FRAMES, SEGMENT_S = 8, 4, 60, 2
MIB = 1 << 20
LADDER = [
    {"name": f"{height}p", "width": width, "height": height, "bitrate": kbit * 1000, "fps": 30}
    for width, height, kbit in [
        (1280, 720, 6000),
        (1024, 576, 1500),
        (640, 360, 1200),
        (426, 240, 600),
    ]
]


def push_live(daemon, stream, segments):
    began_s, replies = time.monotonic(), []
    for seq, data in enumerate(segments):
        time.sleep(max(0, began_s + seq * SEGMENT_S - time.monotonic()))
        replies.append(daemon.push(stream, seq, data, LADDER).ok())
    return replies


def carry_streams(folder, segments):
    """Pushes the same segments as eight live streams at once."""
    with Daemon(folder, "--devices", "0") as daemon, ThreadPoolExecutor(STREAMS) as senders:
        (device,) = daemon.devices()
        sampler = nvml.Sampler(device["id"])
        push_live(daemon, "first", segments[:1])  # The worker's context is up, and counted.
        daemon.end_streams()
        before = sampler.sample().memory_used_bytes, len(sessions_of(daemon))
        pushes = [senders.submit(push_live, daemon, f"s{n}", segments) for n in range(STREAMS)]
        replies = [push.result() for push in pushes]
        sessions = sessions_of(daemon)
        used_bytes = sampler.sample().memory_used_bytes - before[0]
        return SimpleNamespace(
            replies=replies,
            sessions=sessions,
            session_bytes=used_bytes / (len(sessions) - before[1]),
        )


def sessions_of(daemon):
    return daemon.get("/v1/sessions").json()["sessions"]


@pytest.fixture(scope="module")
def segments():
    fast = {"preset": "ultrafast", "crf": "28"}
    return media.segments(SEGMENTS, frames=FRAMES, size=(1920, 1080), options=fast)


@pytest.fixture(scope="module")
def run(tmp_path_factory, segments):
    return carry_streams(tmp_path_factory.mktemp("gpu"), segments)


def test_eight_streams_stay_warm_on_nvdec_and_the_cuda_scaler(run):
    paths = {(s["path"]["decoder"], s["path"]["scaler"]) for s in run.sessions}
    assert paths == {("nvdec", "cuda")}
    for replies in run.replies:
        _, second, *rest = (reply.headers["Warmlane-Start"] for reply in replies)
        # One that borrowed a session while the others' opened takes a spare for its own.
        assert second in ("warm", "reused")
        assert set(rest) == {"warm"}
        for data in replies[-1].renditions().values():
            assert media.play(data).numbers == list(range(SEGMENTS * FRAMES))[-FRAMES:]


def test_nvml_shows_the_decoders_load(tmp_path, segments):
    """Without a pause, since a reading covers only a tenth of the second between two."""
    seqs = itertools.count()
    with Daemon(tmp_path, "--devices", "0") as daemon:

        def load_while_decoding():
            for data in segments:
                daemon.push("busy", next(seqs), data, "144p").ok()
            return daemon.devices()[0]["telemetry"]["decoder_utilization"]

        assert 0 < wait_until(load_while_decoding) <= 1


def test_a_stream_takes_at_most_100_mib(run):
    assert 10 * MIB < run.session_bytes <= 100 * MIB


def test_sizes_frames_and_timestamps_are_the_software_paths(run, segments, daemon):
    for seq, on_gpu in enumerate(run.replies[0]):
        in_software = daemon.push("software", seq, segments[seq], LADDER).renditions()
        for name, data in on_gpu.renditions().items():
            ours, theirs = media.play(data), media.play(in_software[name])
            assert ours.starts_with_idr
            assert (ours.size, ours.numbers, ours.pts) == (theirs.size, theirs.numbers, theirs.pts)
            assert (ours.dts, ours.audio_pts) == (theirs.dts, theirs.audio_pts)
