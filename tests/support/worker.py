"""A real worker process, driven over its socket one request at a time."""

import itertools
import socket
import subprocess
import sys

from workers.contract import wire
from workers.contract.faults import WorkError


class Worker:
    EPOCH = 7

    def __init__(self, **popen):
        self.link, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", "workers", str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **popen)
        self._replies = self.link.makefile("rb")
        self._ids = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.process.kill()
        self.process.wait()

    def hang_up(self):
        self._replies.close()
        self.link.close()

    def send(self, request):
        envelope = wire.Envelope(self.EPOCH, next(self._ids), request)
        self.link.sendall(b"".join(wire.pack(envelope)))
        return envelope.id

    def receive(self):
        (length,) = wire.LENGTH.unpack(self._replies.read(wire.LENGTH.size))
        return wire.unpack(self._replies.read(length))

    def ask(self, request):
        sent, reply = self.send(request), self.receive()
        assert (reply.epoch, reply.id) == (self.EPOCH, sent)
        if isinstance(reply.body, WorkError):
            raise reply.body
        return reply.body
