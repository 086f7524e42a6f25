"""Switches for `warm`'s parts, so that a benchmark can show what each one adds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Mechanisms:
    reuse: bool = True
    """Streams take sessions that are spare."""
    borrowing: bool = True
    """A segment at risk runs on another stream's session."""
    spares: bool = True
    deadlines: bool = True
    """Bounded run queues, earliest deadline first."""
    admission: bool = True
    """Refusing and shedding."""
    moves: bool = True
