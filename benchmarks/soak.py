"""Pushes many segments through streams that come and go, and checks that nothing grows.

python -m benchmarks.soak [--segments 10000] [--devices cpu:2]

Streams of three formats are sent flat out. Half are deleted and half just stop, and small jobs run
beside them. The first half of the run fills the bounded histories; then the last quarter's median
may exceed the third quarter's only by each measure's allowance.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.chaos import gpu_bytes
from tests.support import jobs, live, media
from tests.support.daemon import Daemon

SIZES = (160, 90), (192, 108), (128, 96)
STREAM_SEGMENTS = 25
FRAMES = 4
STREAMS_PER_JOB = 5
SENDERS = 3
REPORTS = 10
ALLOWANCES = {
    "controller MiB": 3,
    "workers MiB": 15,
    "GPU MiB": 100,
    "descriptors": 4,
    "threads": 6,
    "disk MiB": 2,
}


def measure(daemon: Daemon) -> dict[str, float]:
    usage = dict.fromkeys(ALLOWANCES, 0.0)
    for pid in daemon.process.pid, *daemon.children():
        with suppress(OSError, KeyError):  # It ended meanwhile.
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            status = {key: values for key, *values in map(str.split, lines)}
            who = "controller" if pid == daemon.process.pid else "workers"
            usage[f"{who} MiB"] += int(status["VmRSS:"][0]) / 1024
            usage["threads"] += int(status["Threads:"][0])
            usage["descriptors"] += len(list(Path(f"/proc/{pid}/fd").iterdir()))
    for path in daemon.state_dir.rglob("*"):
        with suppress(OSError):
            usage["disk MiB"] += path.stat().st_size / 2**20
    usage["GPU MiB"] = gpu_bytes(daemon) / 2**20
    return usage


def send_stream(daemon: Daemon, number: int, segments: list[bytes]) -> None:
    id = f"stream{number}"
    for seq, data in enumerate(segments):
        while (reply := daemon.push(id, seq, data, live.LADDER)).status == 503:
            time.sleep(int(reply.headers["Retry-After"]))
        played = media.play(reply.renditions()["small"])
        assert played.numbers == list(range(seq * FRAMES, (seq + 1) * FRAMES))
    daemon.get(f"/hls/{id}/master.m3u8").ok()
    if number % 2:
        daemon.request("DELETE", f"/v1/streams/{id}").ok()
    if number % STREAMS_PER_JOB == 0:
        assert jobs.played(daemon, jobs.submit(daemon, segments[0])).numbers == list(range(FRAMES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=10_000)
    parser.add_argument("--devices", default="cpu:2")
    args = parser.parse_args()
    clips = [media.segments(STREAM_SEGMENTS, frames=FRAMES, fps=4, size=size) for size in SIZES]
    streams = -(-args.segments // STREAM_SEGMENTS)
    # Low limits, so that a short run reaches the steady state of a long one.
    flags = "--devices", args.devices, "--max-streams=50", "--job-retention-size=300kB"
    samples = []

    print("segments", *(f"{name:>14}" for name in ALLOWANCES))
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, *flags) as daemon,
        ThreadPoolExecutor(SENDERS) as senders,
    ):
        sent = senders.map(lambda n: send_stream(daemon, n, clips[n % len(clips)]), range(streams))
        for count, _ in enumerate(sent, 1):
            samples.append(measure(daemon))
            if count % max(1, streams // REPORTS) == 0:
                row = (f"{value:>14.1f}" for value in samples[-1].values())
                print(f"{count * STREAM_SEGMENTS:>8}", *row, flush=True)

    quarter = len(samples) // 4
    grown = []
    for name, allowance in ALLOWANCES.items():
        values = [sample[name] for sample in samples]
        before, after = median(values[-2 * quarter : -quarter]), median(values[-quarter:])
        print(f"{name}: {before:.1f} in the third quarter, {after:.1f} in the last")
        grown += [name] if after - before > allowance else []
    print(f"grew: {', '.join(grown)}" if grown else "flat")
    sys.exit(bool(grown))


if __name__ == "__main__":
    main()
