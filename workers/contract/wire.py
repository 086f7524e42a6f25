"""How messages cross a worker's socket: a length, then a pickled `Envelope`.

A worker is started as `python -m workers FD`, with its end of a socket pair, and exits when that
closes. It answers requests in any order, each in an envelope with the request's epoch and id.
"""

import pickle
import struct
from dataclasses import dataclass

LENGTH = struct.Struct("!Q")


@dataclass(frozen=True, slots=True)
class Envelope:
    epoch: int
    """Which worker process this is. A replacement gets a new number."""
    id: int
    body: object
    """A request, its reply, or a `WorkError`."""


def pack(envelope: Envelope) -> tuple[bytes, bytes]:
    """The length and the payload, apart so that media isn't copied to join them."""
    payload = pickle.dumps(envelope, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(payload)), payload


def unpack(payload: bytes | bytearray) -> Envelope:
    envelope: Envelope = pickle.loads(payload)
    return envelope
