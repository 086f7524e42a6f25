"""The policies that `--policy` knows by name."""

from policies.base import Policy
from policies.least_sessions import LeastSessions
from policies.least_utilized import LeastUtilized
from policies.livepeer import Livepeer
from policies.round_robin import RoundRobin
from policies.warm.policy import Warm

BUILTIN: dict[str, type[Policy]] = {
    "warm": Warm,
    "round-robin": RoundRobin,
    "least-utilized": LeastUtilized,
    "least-sessions": LeastSessions,
    "livepeer": Livepeer,
}
