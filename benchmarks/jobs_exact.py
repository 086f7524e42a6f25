"""Checks a ten-minute file in each container: every frame in order, and the sound still in step.

    python -m benchmarks.jobs_exact [--minutes 10] [--devices cpu:2]

The rates are 29.97 fps and 44.1 kHz (48 for Opus), which no container's clock divides evenly.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tests.support import jobs, media
from tests.support.daemon import Daemon

FPS = Fraction(30000, 1001)
SEARCH_S = 0.25


def sweep(seconds: np.ndarray) -> np.ndarray:
    """Rises from 300 to 3000 Hz in each second. Unlike steady tones, it matches at one lag only."""
    within = seconds % 1
    return 0.3 * np.sin(2 * np.pi * (300 * within + 1350 * within**2))


def sources(frames: int) -> Iterator[tuple[str, bytes]]:
    recipe = {"frames": frames, "fps": FPS, "gop": 60, "size": (128, 72), "start_s": 1}
    yield "webm", media.clip("webm", codec="vp9", audio="opus", layout="mono", **recipe)
    mp4 = media.clip("mp4", sample_rate=44_100, layout="mono", **recipe)
    yield "mp4", mp4
    for container in "mov", "mkv", "flv", "ts":
        yield container, media.remux(mp4, container)


def sound_lag_s(out: media.Played) -> float:
    """How far the last seconds of sound are behind the picture that they were recorded with."""
    rate, reach = out.sample_rate, round(SEARCH_S * out.sample_rate)
    first = len(out.sound) - 2 * rate
    heard = out.sound[first : first + rate]
    shift_s = out.pts[-1] / media.TICKS - (1 + out.numbers[-1] / float(FPS))
    seconds = out.sound_start_s + np.arange(first - reach, first + rate + reach) / rate
    return (reach - np.correlate(sweep(seconds - shift_s), heard).argmax()) / rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--devices", default="cpu:2")
    args = parser.parse_args()
    media.tone = sweep
    frames, passed = round(args.minutes * 60 * FPS), True
    with tempfile.TemporaryDirectory() as tmp, Daemon(tmp, "--devices", args.devices) as daemon:
        for container, data in sources(frames):
            job = jobs.succeeded(daemon, jobs.submit(daemon, data), timeout_s=3600)
            out = jobs.played(daemon, job)
            exact, lag_s = out.numbers == list(range(frames)), sound_lag_s(out)
            overhang_s = out.sound_start_s + out.audio_s - out.pts[-1] / media.TICKS - 1 / FPS
            passed &= exact and max(abs(lag_s), abs(overhang_s)) < 1 / FPS
            print(
                f"{container:5} {len(out.numbers)} of {frames} frames, in order: {exact};"
                f" sound lags {lag_s * 1000:+.1f} ms and ends {overhang_s * 1000:+.1f} ms after",
                flush=True,
            )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
