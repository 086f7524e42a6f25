"""A real Ray cluster on this machine, sealed off from every network.

By default Ray's head asks cloud metadata addresses about the machine. So Ray starts here only with
that switched off, and only in a network namespace that has nothing but loopback. Whatever talks to
the cluster has to be in there too: `run_sealed` puts a command inside, and `Cluster` refuses to
start anywhere else. All that the command started ends with it.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tests.support.daemon import clean_env, is_running, wait_until

ROOT = Path(__file__).parents[2]
LOOPBACK = "127.0.0.1"
NAMESPACES = ("--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child")
# With an empty resolv.conf, names are looked up on loopback. The shell stays, to reap orphans.
PREPARE = """
PATH=$PATH:/usr/sbin:/sbin ip link set lo up || exit
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf || exit
"$@"; exit
"""
NO_CLOUD = "ray_bootstrap_config.yaml"
"""With this file in its home, the head doesn't ask which cloud it is in."""
STAY_HOME = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Makes loopback every process's address.
}


def why_no_cluster():
    if find_spec("ray") is None:
        return "needs the ray extra"
    if shutil.which("unshare") is None:
        return "needs Linux's unshare, to keep Ray off the network"
    check = (
        "from tests.support.cluster import *; exit(None if is_sealed() else 'a way out is left')"
    )
    trial = run_sealed(sys.executable, "-c", check, capture_output=True, text=True)
    return f"can't keep Ray off the network: {trial.stderr.strip()}" if trial.returncode else None


def run_sealed(*command, **options):
    env = {key: value for key, value in clean_env().items() if not _leads_out(key)}
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # Short, for the sake of its sockets.
        Path(home, NO_CLOUD).write_text("{}")
        env |= STAY_HOME | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            # By default Ray's actors give way to all else, which here includes other tests.
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
        }
        command = ["unshare", *NAMESPACES, "sh", "-c", PREPARE, "sh", *command]
        return subprocess.run(command, env=env, cwd=ROOT, **options)


def seal():
    """For a script: starts it again inside, unless that is where it is."""
    if not is_sealed():
        sys.exit(why_no_cluster() or run_sealed(sys.executable, *sys.orig_argv[1:]).returncode)


def is_sealed():
    """Whether Ray has been told to stay home, and has no way out if it tries."""
    if not (STAY_HOME.items() <= os.environ.items() and (Path.home() / NO_CLOUD).exists()):
        return False
    tables = [Path("/proc/net/route"), Path("/proc/net/ipv6_route")]
    routes = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()]
    only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    return only_loopback and all("lo" in route or route[0] == "Iface" for route in routes)


def _leads_out(variable):
    return variable.startswith("RAY_") or variable.lower().endswith("_proxy")


class Cluster:
    """`with Cluster() as cluster`: a head, to which nodes can be added."""

    def __init__(self, head_cores=0):
        self._head_cores = head_cores

    def __enter__(self):
        if not is_sealed():
            raise RuntimeError("Ray may start only under run_sealed")
        from ray import cluster_utils

        self._ray = cluster_utils.Cluster(shutdown_at_exit=False)
        self._nodes = []
        self.head = self.add(
            "head", cores=self._head_cores, include_dashboard=False, no_monitor=True
        )
        self.address = self._ray.address
        return self

    def __exit__(self, *_):
        for node in reversed(self._nodes):
            node.kill()

    def unreserved(self, resource):
        return self._ray.global_state.available_resources().get(resource, 0)

    def add(self, name, *, cores=1, gpus=0, **options):
        node = self._ray.add_node(
            node_name=name,
            node_ip_address=LOOPBACK,
            num_cpus=cores,
            num_gpus=gpus,
            include_log_monitor=False,
            **options,
        )
        self._nodes.append(Node([info[0].process for info in node.all_processes.values()]))
        return self._nodes[-1]


class Node:
    """A node's processes and their descendants, which fail together as a machine's would."""

    def __init__(self, processes):
        self._processes = processes

    def pids(self):
        children = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parent = int(stat.read_text().rpartition(") ")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
        family = [process.pid for process in self._processes if process.poll() is None]
        for pid in family:
            family += children.get(pid, [])
        return family

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def wake(self):
        self._signal(signal.SIGCONT)

    def leave(self):
        """As an operator would stop it."""
        for process in self._processes:
            process.terminate()

    def kill(self):
        self.freeze()  # So that none of it lives to report the others' deaths.
        pids = self._signal(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, pids)))

    def _signal(self, number):
        pids = self.pids()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids
