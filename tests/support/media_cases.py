"""The video that people really send, each kind with its right result.

A case is a function that gives a stream's segments in the order they are sent. Each is a whole
file, so it can also be given to a job. Transcode it with `LADDER`, and pass the result to `verify`.
"""

import io
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise

import av
import numpy as np

from tests.support import media
from tests.support.media import TICKS, clip, remux, restamp, segments

FIXED_FPS = 25
LADDER = [
    {"name": "same", "width": 256, "height": 144, "bitrate": 600_000},
    {"name": "fixed", "width": 160, "height": 90, "bitrate": 300_000, "fps": FIXED_FPS},
]
WRAP_S = Fraction(2**33, TICKS)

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


# Few frames, no frames, and audio that comes and goes

for count in 1, 2, 3:
    CASES[f"segments_of_{count}_frames"] = partial(stream, 3, frames=count, audio=None)
CASES["1_fps"] = partial(stream, 2, frames=2, fps=1, bframes=0)
CASES["1_fps_with_b_frames"] = partial(stream, 2, frames=5, fps=1, audio=None)
CASES["1_fps_and_1_frame"] = partial(stream, 2, frames=1, fps=1, audio=None)
CASES["b_frames_from_zero"] = partial(stream, 3, bframes=3)
CASES["mp4_segments"] = partial(stream, 2, "mp4")


def _without(kind, data):
    """The track is still declared, but has no packets."""
    return remux(data, keep=lambda packet, _: packet.stream.type != kind)


@case
def no_video_at_first():
    return [Sent(clip(codec=None), []), Sent(clip(first=15), range(15, 30))]


@case
def no_video_mid_stream():
    first, second, third = stream(3)
    return [first, Sent(_without("video", second.data), []), Sent(third.data, third.numbers)]


@case
def audio_appears_changes_and_vanishes():
    sounds = [
        {"audio": None},
        {"audio": "aac"},
        {"audio": "aac", "sample_rate": 44_100, "layout": "mono"},
        {"audio": "ac3", "layout": "5.1"},
        {"audio": "opus"},
        {"audio": None},
    ]
    return [
        Sent(
            clip(first=15 * n, **sound), range(15 * n, 15 * n + 15), audio_s=sound["audio"] and 0.5
        )
        for n, sound in enumerate(sounds)
    ]


@case
def audio_declared_but_absent():
    return [Sent(_without("audio", clip()), audio_s=None)]


@case
def audio_begins_late_in_a_long_segment():
    whole = clip(frames=20, fps=2, bframes=0, sample_rate=8000, layout="mono")
    late = remux(whole, keep=lambda p, _: p.stream.type == "video" or p.pts >= 9 * TICKS)
    return [Sent(late, range(20), fps=2, audio_s=1)]


@case
def audio_changes_inside_a_segment():
    return [Sent(clip() + clip(first=15, audio="ac3"), range(30), audio_s=1)]


@case
def skipped_repeated_reordered_and_restarted():
    sent = stream(5, audio="ac3")
    return [Sent(sent[n].data, sent[n].numbers) for n in (0, 2, 1, 1, 4, 0)]


# Changes of format

FORMATS = {
    "size": {"size": (640, 360)},
    "pixel_format": {"pix_fmt": "yuv422p10le"},
    "codec": {"codec": "hevc"},
    "codec_and_size": {"codec": "mpeg2", "size": (480, 270)},
}


def _change_between(recipe):
    recipes = enumerate([{}, recipe, {}])
    return [Sent(clip(first=15 * n, **r), range(15 * n, 15 * n + 15)) for n, r in recipes]


def _change_inside(recipe):
    data = clip(audio=None) + clip(first=15, audio=None, **recipe) + clip(first=30, audio=None)
    return [Sent(data, range(45), audio_s=None)]


for name, recipe in FORMATS.items():
    CASES[f"{name}_changes_between_segments"] = partial(_change_between, recipe)
    CASES[f"{name}_changes_inside_a_segment"] = partial(_change_inside, recipe)


@case
def turns_portrait_inside_a_segment():
    def check(played):
        boxes = [None] * 15 + [(86, 0, 82, 144)] * 15
        played.numbers = list(map(media.read_number, played.pictures, boxes))
        assert played.numbers == list(range(30))
        assert max(map(media.patch_error, played.pictures, boxes)) <= 6
        for plane, black in enumerate((16, 128, 128)):
            border = media.plane_of(played.pictures[-1], plane)[:, :30].astype(int)
            assert np.abs(border - black).max() <= 3

    data = clip(audio=None) + clip(first=15, size=(180, 320), audio=None)
    return [Sent(data, audio_s=None, check=check)]


# Shapes

single("portrait", size=(180, 320), expect={"size": (144, 256)})
single("square", size=(200, 200), expect={"size": (144, 144)})
single("odd_size", size=(321, 181), pix_fmt="yuv444p", expect={"size": (256, 144)})
single(
    "odd_size_420", "webm", codec="vp9", audio="opus", size=(255, 191), expect={"size": (192, 144)}
)
single("uneven_blocks", size=(322, 182), expect={"size": (254, 144)})
single("tiny", size=(64, 32), expect={"size": (256, 128)})
single("wide_pixels", size=(240, 180), pixel_aspect=Fraction(4, 3))
single("narrow_pixels", "mp4", pixel_aspect=Fraction(3, 4), expect={"size": (192, 144)})
single("rotated_90", "mp4", rotation=90, expect={"size": (144, 256)})
single("rotated_180", "mov", rotation=180)
single("rotated_270", "mp4", codec="hevc", rotation=270, expect={"size": (144, 256)})
single("mirrored", "mp4", mirrored=True)
single("rotated_and_mirrored", "mp4", rotation=90, mirrored=True, expect={"size": (144, 256)})

# Timestamps

for name, start_s in {
    "past_2_31": 2**31 // TICKS,
    "past_2_32": 2**32 // TICKS,
    "source_wraps_at_2_33": int(WRAP_S),
    "output_wraps_at_2_33": int(WRAP_S) - 10,
}.items():
    CASES[f"timestamps_{name}"] = partial(stream, 3, start_s=start_s)


def _retimed(change, **recipe):
    return [Sent(restamp(clip(start_s=100, **recipe), change))]


def _moved(ticks, where):
    return lambda n, pts, dts: (pts + ticks, dts + ticks) if where(n) else (pts, dts)


TIMESTAMP_FAULTS = {
    "all_missing": lambda n, pts, dts: None,
    "some_missing": lambda n, pts, dts: None if n % 4 == 2 else (pts, dts),
    "all_the_same": lambda n, pts, dts: (100 * TICKS, 100 * TICKS),
    "in_decoding_order": lambda n, pts, dts: (dts, dts),
    "one_far_ahead": _moved(3600 * TICKS, lambda n: n == 7),
    "one_a_little_ahead": _moved(2 * TICKS, lambda n: n == 7),
    "one_behind": _moved(-TICKS, lambda n: n == 7),
    "first_far_behind": _moved(-50 * TICKS, lambda n: n == 0),
    "going_back": _moved(-TICKS, lambda n: n >= 7),
    "going_back_to_zero": _moved(-100 * TICKS, lambda n: n >= 7),
    "jumping_ahead": _moved(3600 * TICKS, lambda n: n >= 7),
}
for name, change in TIMESTAMP_FAULTS.items():
    CASES[f"timestamps_{name}"] = partial(_retimed, change)
CASES["timestamps_in_pairs"] = partial(
    _retimed, lambda n, pts, dts: (pts - n % 2 * 3000,) * 2, bframes=0
)
single("bare_h264_without_timestamps", "h264", audio=None, expect={"audio_s": None})
single("avi_with_b_frames", "avi", audio="mp3")


@case
def encoder_restarts_inside_a_segment():
    return [Sent(clip(start_s=50) + clip(first=15, start_s=0), range(30), audio_s=1)]


@case
def audio_dts_repeats():
    def repeat(n, pts, dts):
        return (pts - 1920,) * 2 if n % 5 == 4 else (pts, dts)

    def check(played):
        assert played.numbers == list(range(15))
        assert set(np.diff(played.audio_pts)) == {1920}

    return [Sent(restamp(clip(), repeat, "audio"), check=check)]


def _variable_rate(container):
    times = [n / 1000 for n in (0, 33, 50, 66, 200, 210, 250, 900, 933, 966, 1500, 1520, 1560)]
    data = clip(container, times=times)
    return [Sent(data, range(len(times)), fps=None, times=times, audio_s=1.6, ext=container)]


CASES["variable_rate"] = partial(_variable_rate, "ts")
CASES["variable_rate_mp4"] = partial(_variable_rate, "mp4")
single("declares_600_fps", declared_fps=600)

# Pixel formats, codecs and colour

BT601, BT709, PQ, HLG = (6, 6, 6), (1, 1, 1), (9, 16, 9), (9, 18, 9)
for name, (container, recipe, colour) in {
    "bt601": ("ts", {}, BT601),
    "unusual_matrix": ("ts", {}, (9, 16, 14)),
    "h264_10_bit": ("ts", {"pix_fmt": "yuv420p10le"}, BT709),
    "h264_422": ("ts", {"pix_fmt": "yuv422p"}, BT709),
    "h264_444": ("ts", {"pix_fmt": "yuv444p"}, BT709),
    "full_range": ("ts", {"full_range": True}, BT709),
    "full_range_at_the_same_size": ("ts", {"full_range": True, "size": (256, 144)}, BT601),
    "hevc": ("ts", {"codec": "hevc"}, BT709),
    "hevc_444": ("mp4", {"codec": "hevc", "pix_fmt": "yuv444p"}, BT709),
    "hevc_10_bit_full_range": (
        "mp4",
        {"codec": "hevc", "pix_fmt": "yuv420p10le", "full_range": True},
        BT709,
    ),
    "vp8": ("webm", {"codec": "vp8", "audio": "opus"}, None),
    "vp9": ("webm", {"codec": "vp9", "audio": "opus"}, BT709),
    "av1": ("mp4", {"codec": "av1"}, BT709),
    "mpeg2": ("ts", {"codec": "mpeg2", "audio": "mp2"}, BT601),
    "mjpeg": ("mov", {"codec": "mjpeg", "pix_fmt": "yuvj422p", "full_range": True}, None),
    "hdr_pq": ("ts", {"codec": "hevc", "pix_fmt": "yuv420p10le"}, PQ),
    "hdr_hlg": ("mov", {"codec": "hevc", "pix_fmt": "yuv420p10le"}, HLG),
    "hdr_tags_only_in_the_container": ("webm", {"codec": "vp9", "audio": "opus"}, PQ),
}.items():
    single(name, container, colour=colour, expect={"colour": colour}, **recipe)
single("rgb", "mov", codec="png", pix_fmt="rgb24", expect={"colour": (2, 2, 1)})


def _is_deinterlaced(played):
    assert played.numbers == list(range(15))
    for frame in played.pictures:
        combed = media.plane_of(frame)[80:140, 200:250].astype(int)
        assert not frame.interlaced_frame
        assert np.abs(np.diff(combed, axis=0)).mean() < 10


for codec in "h264", "mpeg2":  # At the rendition's size, so that scaling can't hide the comb.
    expect = {"check": _is_deinterlaced}
    single(f"interlaced_{codec}", codec=codec, size=(256, 144), interlaced=True, expect=expect)

# Other tracks, and audio


def _extra_packet(track, data):
    packet = av.Packet(data)
    packet.stream, packet.time_base = track, Fraction(1, 1000)
    packet.pts, packet.dts, packet.duration, packet.is_keyframe = 0, 0, 400, True
    return packet


def _data_track(muxer):
    return [_extra_packet(muxer.add_data_stream("timed_id3"), b"ID3\4\0\0\0\0\0\0")]


def _subtitles(muxer):
    return [_extra_packet(muxer.add_mux_stream("subrip"), b"Hello")]


def _cover_art(muxer):
    cover = muxer.add_stream("mjpeg", width=640, height=640, pix_fmt="yuvj420p")
    cover.disposition = av.stream.Disposition.attached_pic
    frame = av.VideoFrame.from_ndarray(media.picture(999, (640, 640)), "yuv444p")
    return cover.encode(frame) + cover.encode(None)


single("data_track", extras=_data_track)
single("subtitle_track", "mkv", extras=_subtitles)
single("cover_art", "mp4", extras=_cover_art)
single("audio_first", audio_first=True)
single("flv", "flv")
single("pcm_audio", "mov", audio="pcm")
single("8_khz_mulaw_audio", "mov", audio="pcm_mulaw", sample_rate=8000, layout="mono")
single("surround_aac", "mp4", layout="5.1")
single("aac_with_7_channels", "mp4", layout="6.1(back)")
for codec in "opus", "mp3", "ac3":
    CASES[f"{codec}_audio"] = partial(stream, 3, audio=codec)


@case
def title_that_is_not_utf8():
    def title(muxer):
        muxer.metadata["title"] = "cafe au lait"
        return []

    return [Sent(clip("mp4", extras=title).replace(b"cafe", b"caf\xe9"), ext="mp4")]


@case
def edit_list_hides_the_first_frames():
    data = clip("mp4", frames=20, start_s=Fraction(-5, 30), audio=None)
    return [Sent(data, range(5, 20), audio_s=None, ext="mp4")]


# Damage


def _drop_video(data, unwanted):
    return remux(data, keep=lambda packet, n: packet.stream.type != "video" or n not in unwanted)


def _at_least(numbers):
    def check(played):
        assert set(numbers) <= set(played.numbers)

    return check


@case
def starts_before_its_first_keyframe():
    data = _drop_video(clip(frames=30, gop=15), range(4))
    return [Sent(data, range(15, 30), audio_s=1, dropped="11 of 26 video frames")]


@case
def starts_in_an_open_gop():
    options = {"x264-params": "scenecut=0:open-gop=1:b-adapt=0:keyint=15"}
    second = media.cut(clip(frames=30, bframes=3, options=options))[1]
    return [Sent(second, range(15, 30), dropped="2 of 17 video frames")]


def _cut_short(container, dropped, **recipe):
    data = clip(container, frames=30, bframes=0, noise=20, **recipe)
    half = data[: len(data) // 2 | 1]  # Odd, so never between two MPEG-TS packets.
    return [Sent(half, fps=None, dropped=dropped, check=_at_least(range(10)), ext=container)]


CASES["cut_short"] = partial(_cut_short, "ts", "cut short")
CASES["cut_short_mp4"] = partial(
    _cut_short, "mp4", "video", muxer_options={"movflags": "frag_every_frame+delay_moov"}
)


@case
def packets_lost_in_transit():
    data = clip(frames=30, gop=15, noise=20)
    hole = len(data) // 4 // 188 * 188
    holed = data[:hole] + data[hole + 5 * 188 :]
    return [Sent(holed, fps=None, audio_s=1, dropped="damaged", check=_at_least(range(15, 30)))]


@case
def bytes_damaged_in_a_frame():
    data = bytearray(clip("mp4", frames=30, gop=15, noise=20))
    data[len(data) // 4 : len(data) // 4 + 200] = random.Random(1).randbytes(200)
    check = _at_least(range(15, 30))
    return [Sent(bytes(data), fps=None, audio_s=1, dropped=None, check=check, ext="mp4")]


# Refusals, each followed by a good segment


def _refusal(name, words, make):
    CASES[name] = lambda: [Sent(make(), refused=words), Sent(clip(first=15), range(15, 30))]


def _fmp4():
    data = clip("mp4", muxer_options={"movflags": "frag_keyframe+delay_moov+default_base_moof"})
    fragment = data.index(b"moof") - 4
    return data[:fragment], data[fragment:]


def _garbled():
    file, noise = io.BytesIO(), random.Random(1)
    with media.open_muxer(file, "ts") as muxer:
        track = muxer.add_mux_stream("h264", width=320, height=180)
        for n in range(15):
            packet = _extra_packet(track, b"\0\0\0\1\x65" + noise.randbytes(500))
            packet.pts = packet.dts = 33 * n
            muxer.mux(packet)
    return file.getvalue()


_refusal("no_keyframe", "no keyframe", lambda: _drop_video(clip(), {0}))
_refusal("garbled_video", "no picture can be decoded", _garbled)
_refusal("not_media", "not video", lambda: b"<html><body>502 Bad Gateway</body></html>")
_refusal("random_bytes", "not video", lambda: random.Random(1).randbytes(50_000))
_refusal("mp4_without_its_index", "cut short", lambda: clip("mp4")[:3000])
_refusal("fmp4_init_segment", "fMP4 init segment", lambda: _fmp4()[0])
_refusal("fmp4_fragment", "fMP4 fragment", lambda: _fmp4()[1])
