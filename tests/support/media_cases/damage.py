"""Input of which only some, or nothing, can be used."""

import io
import random
from functools import partial

from tests.support import media
from tests.support.media import clip, remux
from tests.support.media_cases.table import CASES, Sent, case, raw_packet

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
            packet = raw_packet(track, b"\0\0\0\1\x65" + noise.randbytes(500))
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
