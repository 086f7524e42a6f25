"""What a case is, and the checks that every one must pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np

from tests.support import media
from tests.support.media import TICKS, clip, segments

FIXED_FPS = 25
LADDER = [
    {"name": "same", "width": 256, "height": 144, "bitrate": 600_000},
    {"name": "fixed", "width": 160, "height": 90, "bitrate": 300_000, "fps": FIXED_FPS},
]

CASES = {}


@dataclass
class Sent:
    """One input, and what the rendition named `same` must be."""

    data: bytes
    numbers: Sequence[int] = range(15)
    size: tuple[int, int] = (256, 144)
    fps: float | None = 30
    """The frames are evenly spaced at this rate."""
    times: Sequence[float] | None = None
    """Or else are at these seconds from the first."""
    audio_s: float | None = 0.5
    colour: tuple[int, int, int] | None = None
    dropped: str | None = ""
    """Words that the reply must have about what it dropped: empty for nothing, None for any."""
    refused: str = ""
    """Words that the refusal must have."""
    follows: bool = False
    """It joins on to the one before with no gap, overlap or click."""
    check: Callable | None = None
    """Takes what was played, in place of the checks of its pictures."""
    ext: str = "ts"


def case(function):
    CASES[function.__name__] = function
    return function


def single(name, container="ts", *, expect=None, **recipe):
    """A case of one plain clip."""
    ext = "ts" if container == "ts" else "mp4"
    CASES[name] = lambda: [Sent(clip(container, **recipe), ext=ext, **expect or {})]


def stream(count, container="ts", *, frames=15, fps=30, **recipe):
    audio_s = frames / fps if recipe.get("audio", "aac") else None
    return [
        Sent(
            data,
            range(n * frames, (n + 1) * frames),
            fps=fps,
            audio_s=audio_s,
            follows=n > 0,
            ext=container,
        )
        for n, data in enumerate(segments(count, container, frames=frames, fps=fps, **recipe))
    ]


def verify(sent, renditions, dropped):
    """Checks the renditions (bytes, by name) of one input, and what was said to be dropped."""
    assert sent.dropped in dropped if sent.dropped else sent.dropped is None or not dropped
    same, fixed = (media.play(renditions[r["name"]], keep_pictures=True) for r in LADDER)
    for played in same, fixed:
        assert played.starts_with_idr == bool(sent.numbers)
        assert _rises(played.pts) and _rises(played.dts) and _rises(played.audio_pts)
        assert played.audio_codec in (("aac", "mp3") if sent.audio_s else (None,))
        assert abs(played.audio_s - (sent.audio_s or 0)) < 0.2
    if not sent.numbers:
        assert same.numbers == fixed.numbers == []
        return
    assert same.size == sent.size
    assert sent.colour in (None, same.colour)
    if sent.check:
        sent.check(same)
    else:
        assert same.numbers == list(sent.numbers)
        assert max(map(media.patch_error, same.pictures)) <= 6
        assert set(fixed.numbers) <= set(same.numbers) and fixed.numbers == sorted(fixed.numbers)
    times = sent.times or (sent.fps and [(n - same.numbers[0]) / sent.fps for n in same.numbers])
    if times:
        assert np.allclose((np.array(same.pts) - same.pts[0]) / TICKS, times, atol=0.002)
    shown_s = (same.pts[-1] - same.pts[0]) / TICKS + 1 / (sent.fps or 30)
    assert abs(len(fixed.pts) - shown_s * FIXED_FPS) <= 2 + FIXED_FPS * bool(sent.dropped) / 5
    assert set(np.diff(fixed.pts)) <= {TICKS // FIXED_FPS}


def verify_joins(inputs, outputs):
    """Checks that each rendition's MPEG-TS segments play on where their inputs do."""
    for (earlier, later), (before, sent) in zip(pairwise(outputs), pairwise(inputs), strict=True):
        if not sent.follows or sent.ext != "ts":
            continue
        same, fixed = (media.play(earlier[r["name"]] + later[r["name"]]) for r in LADDER)
        assert same.numbers == [*before.numbers, *sent.numbers]
        assert _rises(same.dts) and _rises(fixed.dts)
        assert np.allclose(np.diff(same.pts), TICKS / sent.fps, atol=1)
        if len(sent.numbers) / sent.fps >= 1 / FIXED_FPS:
            assert set(np.diff(fixed.pts)) == {TICKS // FIXED_FPS}
        assert np.ptp(np.diff(same.audio_pts or [0, 0])) <= 2


def _rises(stamps):
    return all(a < b for a, b in pairwise(stamps))


def raw_packet(track, data):
    packet = av.Packet(data)
    packet.stream, packet.time_base = track, Fraction(1, 1000)
    packet.pts, packet.dts, packet.duration, packet.is_keyframe = 0, 0, 400, True
    return packet
