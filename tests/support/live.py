"""A small live stream that any machine carries with ease, and a reader for its playlists."""

import re
from functools import cache

from tests.support import media

FRAMES, FPS = 20, 10
LADDER = [{"name": "big", "height": 90}, {"name": "small", "height": 54}]


@cache
def segments():
    return media.segments(8, frames=FRAMES, fps=FPS, size=(160, 90))


def numbers(*seqs):
    """The frame numbers in these segments."""
    return [seq * FRAMES + n for seq in seqs for n in range(FRAMES)]


def push(daemon, stream, seq, ladder=LADDER, **options):
    return daemon.push(stream, seq, segments()[seq % len(segments())], ladder, **options)


def playlist(daemon, stream, rendition="big"):
    return daemon.get(f"/hls/{stream}/{rendition}/index.m3u8").ok().text


def listed(daemon, stream, rendition="big"):
    """The segments in a rendition's playlist."""
    names = re.findall(r"^\d+\.ts$", playlist(daemon, stream, rendition), re.MULTILINE)
    return [daemon.get(f"/hls/{stream}/{rendition}/{name}").ok().body for name in names]


def media_sequence(daemon, stream):
    return int(re.search(r"MEDIA-SEQUENCE:(\d+)", playlist(daemon, stream))[1])
