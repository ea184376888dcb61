"""The process that runs a kernel's cells, when that is not Python."""

import array
import codecs
import fcntl
import json
import os
import select
import signal
import subprocess
import termios
import threading
from collections.abc import Callable
from typing import Any

Event = dict[str, Any]

# The child has a process group of its own, so that the kernel decides when it is interrupted. This ends that group with the kernel.
LIFELINE = '{ read -ru "$0"; kill -KILL 0; } >/dev/null 2>&1 & exec "$@"'

# Seconds between messages of output. Jupyter drops messages that come faster than its client reads.
OUTPUT_PAUSE = 0.005


class Child:
    """Reads requests from one pipe, and writes events to another as lines of JSON.

    The callbacks run on a thread of their own, in the order in which the child wrote. The last event is "exit".
    """

    def __init__(
        self, command: Callable[[int, int], list[str]], on_output: Callable[[str, str], None], on_event: Callable[[Event], None]
    ) -> None:
        self.on_output, self.on_event = on_output, on_event
        requests, self.requests = os.pipe()
        self.events, events = os.pipe()
        lifeline, _held_until_exit = os.pipe()
        stdout, stdout_end = os.pipe()
        stderr, stderr_end = os.pipe()
        self.process = subprocess.Popen(
            ["bash", "-c", LIFELINE, str(lifeline), *command(requests, events)],
            stdin=subprocess.DEVNULL,
            stdout=stdout_end,
            stderr=stderr_end,
            pass_fds=(requests, events, lifeline),
            start_new_session=True,
        )
        # The other ends stay open, so that no read meets an end, whatever the child closes.
        os.close(lifeline)
        decoder = codecs.getincrementaldecoder("utf-8")
        self.streams = {stdout: ("stdout", decoder("replace")), stderr: ("stderr", decoder("replace"))}
        threading.Thread(target=self.relay, daemon=True).start()
        threading.Thread(target=self.report_exit, args=(events,), daemon=True).start()

    def send(self, request: bytes) -> None:
        with open(self.requests, "wb", closefd=False) as pipe:
            pipe.write(request)

    def interrupt(self) -> None:
        os.killpg(self.process.pid, signal.SIGINT)

    def report_exit(self, events: int) -> None:
        status = self.process.wait()
        os.write(events, b'\n{"event": "exit", "status": %d}\n' % status)

    def relay(self) -> None:
        unread = bytearray()
        while True:
            ready, _, _ = select.select([self.events, *self.streams], [], [])
            if self.events not in ready:
                self.relay_output()
                select.select([self.events], [], [], OUTPUT_PAUSE)
                continue
            chunk = os.read(self.events, 1 << 16)
            unread += chunk
            if b"\n" in chunk:
                *lines, unread = unread.split(b"\n")
                for line in lines:
                    self.relay_event(line)

    def relay_event(self, line: bytearray) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            return  # An interrupt or the child's end cut it short.
        # What precedes "started" cannot be told from what follows it, and the latter is the cell's.
        if event["event"] != "started":
            self.relay_output()
        self.on_event(event)

    def relay_output(self) -> None:
        for pipe, (name, decoder) in self.streams.items():
            waiting = array.array("i", [0])
            fcntl.ioctl(pipe, termios.FIONREAD, waiting)
            if waiting[0] and (text := decoder.decode(os.read(pipe, waiting[0]))):
                self.on_output(name, text)
