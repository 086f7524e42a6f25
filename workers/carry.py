"""What is inside a `Carry`. It travels as bytes, so the controller needs none of these classes."""

import pickle
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

from workers.aac import Tail
from workers.contract.media import Rendition
from workers.contract.messages import Carry
from workers.ratecontrol import Feedback


@dataclass(frozen=True, slots=True)
class Contents:
    """Any of it may be stale, or missing. That may cost quality, but never correctness."""

    lineage: uuid.UUID = field(default_factory=uuid.uuid4)
    """Segments that share one are of the same stream."""
    end: int | None = None
    """Where the last segment stopped, on the output's timeline."""
    feedback: Mapping[Rendition, Feedback] = field(default_factory=dict)
    tail: Tail | None = None

    def pack(self) -> Carry:
        return Carry(pickle.dumps(self, pickle.HIGHEST_PROTOCOL))

    @staticmethod
    def unpack(carry: Carry | None) -> "Contents":
        contents: Contents = pickle.loads(carry.packed) if carry and carry.packed else Contents()
        return contents
