"""A live segment's audio: its timestamps repaired, then copied or handed on to be encoded."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import av

from workers import aac, timeline
from workers.contract.limits import MAX_SEGMENT_S
from workers.contract.media import TICKS_PER_SECOND
from workers.demux import Run, Segment
from workers.mux import Audio, AudioPacket, is_adts

AAC_NAMES = {"HE-AAC": "mp4a.40.5", "HE-AACv2": "mp4a.40.29", "LC": "mp4a.40.2"}
MP3_NAME = "mp4a.40.34"
ADTS_SYNC = 0xFFF
FALLBACK_DURATION_TICKS = TICKS_PER_SECOND // 50


def lay_out(segment: Segment, video_start: int | None = None) -> tuple[int, int]:
    """Stamps the audio packets with rising times in ticks. Gives their start and end."""
    packets = [packet for run in segment.audio for packet in run.packets]
    raw = [timeline.ticks(packet, packet.pts) for packet in packets]
    usual = _usual_duration(packets, raw)
    stamps = timeline.mend_jumps(raw, raw, usual)
    start = next((stamp for stamp in stamps if stamp is not None), video_start or 0)
    shift = 0
    if video_start is not None and abs(start - video_start) > MAX_SEGMENT_S * TICKS_PER_SECOND:
        shift = video_start - start  # It has a clock of its own, or its first timestamp is wild.
    last, free = start - 1, start
    for packet, stamp, limit in zip(packets, stamps, _next_stamps(stamps), strict=True):
        duration = timeline.ticks(packet, packet.duration) or usual
        time = stamp if stamp is not None and stamp > last else free
        packet.time_base, packet.duration, packet.pts = timeline.TIME_BASE, duration, None
        if time == stamp or limit is None or time + duration // 2 <= limit:
            packet.pts, last, free = time + shift, time, time + duration
    for run in segment.audio:
        run.packets = [packet for packet in run.packets if packet.pts is not None]
    if repeated := len(packets) - sum(len(run.packets) for run in segment.audio):
        segment.dropped.append(f"{repeated} repeated audio packets")
    segment.audio = [run for run in segment.audio if run.packets]
    return start + shift, free + shift


@contextmanager
def prepare(
    segment: Segment, offset: int, tail: aac.Tail | None
) -> Iterator[tuple[Audio | None, aac.Tail | None]]:
    """The laid-out audio as every rendition gets it, and what the next segment needs of it."""
    if not segment.audio:
        yield None, None
    elif len(segment.audio) == 1 and (name := _playable_name(segment.audio[0])):
        yield _copy(segment, name, offset), None
    else:
        with aac.encode(segment, offset, tail) as encoded:
            yield encoded


def _usual_duration(packets: list["av.Packet[av.AudioStream]"], stamps: timeline.Stamps) -> int:
    steps = [b - a for a, b in pairwise(stamps) if a is not None and b is not None and b > a]
    declared = timeline.ticks(packets[0], packets[0].duration)
    return statistics.median_low(steps or [declared or FALLBACK_DURATION_TICKS])


def _next_stamps(stamps: timeline.Stamps) -> timeline.Stamps:
    """For each stamp, the next one that differs from it."""
    following: timeline.Stamps = []
    nearest = beyond = None
    for stamp in reversed(stamps):
        following.append(beyond if stamp == nearest else nearest)
        if stamp is not None and stamp != nearest:
            nearest, beyond = stamp, nearest
    return following[::-1]


def _playable_name(run: Run[av.AudioStream]) -> str | None:
    """The CODECS name of audio that every HLS player takes as it is."""
    if run.codec == "aac":
        return AAC_NAMES.get(run.stream.codec_context.profile or "")
    return MP3_NAME if run.codec == "mp3" else None


def _copy(segment: Segment, name: str, offset: int) -> Audio | None:
    run = segment.audio[0]
    packets = [
        AudioPacket(bytes(packet), (packet.pts or 0) + offset, packet.duration or 0)
        for packet in run.packets
    ]
    if is_adts(run.stream):
        packets = [packet for packet in packets if is_whole_adts(packet.data)]
        if damaged := len(run.packets) - len(packets):
            segment.dropped.append(f"{damaged} damaged audio packets")
    return Audio(run.stream, packets, name) if packets else None


def is_whole_adts(data: bytes) -> bool:
    """A muxer fails on any other."""
    length = int.from_bytes(data[3:6]) >> 5 & 0x1FFF
    return int.from_bytes(data[:2]) >> 4 == ADTS_SYNC and length == len(data)
