"""A Jupyter kernel that hands its cells to a child process.

The child answers each cell with the event "started", and then with "done", which may hold a result or an error.
"""

import os
import queue
import signal
import time
from typing import Any

from ipykernel.kernelbase import Kernel

from .child import Child, Event

INTERRUPTED = {"ename": "Interrupted", "evalue": "the cell was interrupted", "traceback": ["Interrupted"]}

# Seconds for ZeroMQ's thread to send the last output, which nothing confirms.
LAST_WORDS = 0.2


class RelayKernel(Kernel):
    implementation = "coppice"
    implementation_version = "1"

    def command(self, requests: int, events: int) -> list[str]:
        """Returns the child's command line, given the numbers of its two pipes."""
        raise NotImplementedError

    def request(self, code: str) -> bytes:
        raise NotImplementedError

    def interrupt(self) -> None:
        self.child.interrupt()

    def error_of(self, done: Event) -> dict[str, Any] | None:
        return done.get("error")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Events, and None for each SIGINT. Only this kind of queue may be used in a signal handler.
        self.inbox: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.cell: dict[str, Any] = {}
        self.silent = False
        # This comes first, since a child would inherit ipykernel's SIG_IGN.
        signal.signal(signal.SIGINT, lambda *_: self.inbox.put(None))
        self.child = Child(self.command, self.on_output, self.on_event)

    def pre_handler_hook(self) -> None:
        """Keeps ipykernel from replacing the handler of SIGINT."""

    def post_handler_hook(self) -> None:
        """As pre_handler_hook."""

    def publish(self, kind: str, content: dict[str, Any]) -> None:
        if not self.silent:
            self.session.send(self.iopub_socket, kind, content, self.cell)

    def on_output(self, name: str, text: str) -> None:
        self.publish("stream", {"name": name, "text": text})

    def on_event(self, event: Event) -> None:
        if event["event"] != "exit":
            self.inbox.put(event)
            return
        # The state is gone, which a client learns from the kernel's own end.
        self.on_output("stderr", f"{self.banner} ended with status {event['status']}\n")
        time.sleep(LAST_WORDS)
        os._exit(1)

    async def do_execute(
        self, code: str, silent: bool, store_history: bool = True, user_expressions: Any = None, allow_stdin: bool = False
    ) -> dict[str, Any]:
        self.cell, self.silent = self.get_parent("shell"), silent
        done, interrupted = self.run(code)
        count = {"execution_count": self.execution_count}
        error = self.error_of(done)
        if error:
            error = INTERRUPTED if interrupted else error
            self.publish("error", error)
            return {"status": "error"} | count | error
        if "result" in done:
            self.publish("execute_result", {"data": done["result"], "metadata": {}} | count)
        return {"status": "ok", "payload": [], "user_expressions": {}} | count

    def run(self, code: str) -> tuple[Event, bool]:
        while not self.inbox.empty():
            self.inbox.get()
        self.child.send(self.request(code))
        started = interrupted = False
        while True:
            try:
                # A signal that another thread takes is handled only once this one wakes.
                event = self.inbox.get(timeout=0.2)
            except queue.Empty:
                continue
            if event is None:
                interrupted = True
            elif event["event"] == "started":
                started = True
            elif started:
                return event, interrupted
            # Before its start, an interrupt would cut the request in two.
            if started and interrupted:
                self.interrupt()
