"""Holds a software encoder to its bitrate, though it starts afresh on every segment.

Average-bitrate mode needs longer than a segment to settle, and loses up to 1 dB. So each segment
is coded at constant quality, and what it came to steers the next one's CRF. The encoder's buffer
model is the backstop: it may spend above the bitrate only what earlier segments have saved.
"""

import math
from dataclasses import dataclass

from workers.contract.media import Output

FIRST_CRF = 23.0
CRF_RANGE = (10.0, 45.0)
CRF_PER_DOUBLING = 6.0
"""This much more CRF halves the bitrate. Only the first correction is made in full."""
MAX_CRF_STEP = 8.0
PEAK_RATE = 1.0
BUFFER_S = 2.0
EVEN_FILL = 0.5
"""x264 steers its buffer towards half full, so from there a segment spends only its own share."""
FILL_RANGE = (0.25, 1.0)


@dataclass(frozen=True, slots=True)
class Feedback:
    """What a rendition's earlier segments have shown."""

    crf: float
    saved_s: float
    """Bits not spent, in seconds at the target bitrate. Negative for a debt."""


@dataclass(frozen=True, slots=True)
class Settings:
    crf: float
    max_bitrate: int
    buffer_bits: int
    initial_fill: float


def settings(output: Output, feedback: Feedback | None) -> Settings:
    crf, saved_s = (feedback.crf, feedback.saved_s) if feedback else (FIRST_CRF, 0.0)
    if output.rendition.quality is not None:
        crf = output.rendition.quality
    fill = _clamp(EVEN_FILL + saved_s / BUFFER_S, *FILL_RANGE)
    return Settings(crf, round(output.bitrate * PEAK_RATE), round(output.bitrate * BUFFER_S), fill)


def learn(output: Output, before: Feedback | None, size_bytes: int, seconds: float) -> Feedback:
    spent_s = max(1, size_bytes) * 8 / output.bitrate
    saved_s = _clamp((before.saved_s if before else 0) + seconds - spent_s, -BUFFER_S, BUFFER_S)
    allowed_s = seconds * (1 + min(0, saved_s) / (2 * BUFFER_S))  # A debt is paid off gradually.
    step = CRF_PER_DOUBLING * math.log2(spent_s / allowed_s) / (2 if before else 1)
    crf = (before.crf if before else FIRST_CRF) + _clamp(step, -MAX_CRF_STEP, MAX_CRF_STEP)
    return Feedback(_clamp(crf, *CRF_RANGE), saved_s)


def _clamp(value: float, least: float, most: float) -> float:
    return max(least, min(value, most))
