"""The video that people really send, each kind with its right result.

A case is a function that gives a stream's segments in the order they are sent. Each is a whole
file, so it can also be given to a job. Transcode it with `LADDER`, and pass the result to `verify`.
"""

from tests.support.media_cases import damage, pictures, timestamps, tracks  # noqa: F401
from tests.support.media_cases.table import CASES, LADDER, Sent, verify, verify_joins

__all__ = ["CASES", "LADDER", "Sent", "verify", "verify_joins"]
