"""`python -m workers FD`: a worker process, serving the controller at the other end of FD."""

import ctypes
import logging
import os
import platform
import signal
import socket
import sys

PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
MIB = 1024 * 1024


def main() -> None:
    # A terminal or a service manager signals the whole group. The controller drains, then hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        # For a worker that is stopped or stuck, and so would never notice the hang-up.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if platform.libc_ver()[0] == "glibc":
        _reuse_freed_memory()
    # NumPy's BLAS, which we never call, would start a thread for each core as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="worker %(process)d: %(message)s")

    from workers.server import Server

    link = socket.socket(fileno=int(sys.argv[1]))
    link.setblocking(True)
    Server(link).serve()
    os._exit(0)  # Without waiting for segments that nobody is left to receive.


def _reuse_freed_memory() -> None:
    """Each segment's encoders take and free a hundred megabytes. Handed back to the kernel, all
    of it would fault in again. In one heap, what is kept follows the running segments, not the
    number of sessions."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_ARENA_MAX, 1)
    mallopt(M_MMAP_THRESHOLD, 32 * MIB)
    mallopt(M_TRIM_THRESHOLD, 512 * MIB)


if __name__ == "__main__":
    main()
