"""Whether memory grows with a file's size, and whether a long queue slows anything.

    python -m benchmarks.jobs_scale [memory] [queue]

Memory is each process's peak resident size, from Linux's /proc.
"""

import re
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av

from tests.support import jobs, live, media
from tests.support.daemon import Daemon

QUEUED = 10_000
SAMPLES = 200


def looped(unit: bytes, seconds: int, times: int, path: Path) -> None:
    with av.open(path, "w") as muxer, tempfile.NamedTemporaryFile() as file:
        file.write(unit)
        file.flush()
        streams = []
        for turn in range(times):
            with av.open(file.name) as source:
                streams = streams or [muxer.add_stream_from_template(s) for s in source.streams]
                for packet in source.demux():
                    if packet.size and packet.pts >= 0:
                        shift = round(turn * seconds / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream_index]
                        muxer.mux(packet)


def peak_mb(pid: int) -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def memory() -> None:
    unit = media.clip("mp4", frames=80, fps=10, gop=20, size=(320, 180), noise=40, layout="mono")
    for times in 15, 150:
        with tempfile.TemporaryDirectory() as tmp, Daemon(tmp) as daemon:
            looped(unit, 8, times, path := Path(tmp) / "file.mp4")
            with path.open("rb") as file:
                jobs.succeeded(daemon, jobs.submit(daemon, file), timeout_s=3600)
            on_device = {worker["pid"] for worker in daemon.devices()[0]["workers"]}
            print(
                f"{path.stat().st_size / 1e6:.0f} MB, {8 * times} s: peak MB of the daemon"
                f" {peak_mb(daemon.process.pid):.0f}, a device worker"
                f" {max(map(peak_mb, on_device)):.0f}, a utility worker"
                f" {max(map(peak_mb, set(daemon.children()) - on_device)):.0f}",
                flush=True,
            )


@contextmanager
def dripping_server() -> Iterator[str]:
    """Jobs that fetch from it never end and use no CPU, so those behind them stay queued."""

    def drip(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while connection.send(b"x"):
                time.sleep(5)

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=drip, args=server.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


def cpu_s(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def timed(daemon: Daemon, request: Callable[[int], object], samples: int = SAMPLES) -> str:
    times, cpu_before_s = [], cpu_s(daemon.process.pid)
    for number in range(samples):
        began = time.perf_counter()
        request(number)
        times.append(time.perf_counter() - began)
    each_s = (cpu_s(daemon.process.pid) - cpu_before_s) / samples
    return f"median {statistics.median(times) * 1000:.1f} ms, daemon CPU {each_s * 1000:.2f} ms"


def queue() -> None:
    with (
        dripping_server() as host,
        tempfile.TemporaryDirectory() as tmp,
        Daemon(tmp, "--allow-host", host) as daemon,
    ):

        def submit(_: int) -> None:
            jobs.submit(daemon, input=f"http://{host}/")

        def queued() -> int:
            return daemon.get("/v1/jobs?limit=1").json()["counts"]["queued"]

        for length in 100, QUEUED:
            while (missing := length - queued()) > 0:
                for number in range(missing):
                    submit(number)
            live.push(daemon, "camera", 0).ok()
            print(f"{queued()} queued, daemon's peak {peak_mb(daemon.process.pid):.0f} MB")
            print("  submit:", timed(daemon, submit))
            print("  list 100:", timed(daemon, lambda _: daemon.get("/v1/jobs").ok()))
            segment = timed(daemon, lambda seq: live.push(daemon, "camera", seq + 1).ok(), 40)
            print("  live segment:", segment, flush=True)
            daemon.end_streams()


if __name__ == "__main__":
    parts = {"memory": memory, "queue": queue}
    for name in sys.argv[1:] or parts:
        parts[name]()
