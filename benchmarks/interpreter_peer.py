"""Starts the template's Python kernel with jupyter_client, runs cells in it and prints their milliseconds: interpreter_peer.py CELLS."""

import json
import subprocess
import sys
import time
from typing import Any

from jupyter_client.manager import KernelManager

CELL = "1 + 1"
PATIENCE = 50


def milliseconds_since(began: float) -> float:
    return (time.perf_counter() - began) * 1000


def timed_cell(client: Any) -> float:
    messages: list[dict[str, Any]] = []
    began = time.perf_counter()
    client.execute_interactive(CELL, output_hook=messages.append, allow_stdin=False, timeout=PATIENCE)
    took = milliseconds_since(began)
    if not any(message["content"].get("data") == {"text/plain": "2"} for message in messages):
        raise RuntimeError(f"the cell gave {messages}")
    return took


def main() -> None:
    manager = KernelManager(kernel_name="python3")
    began = time.perf_counter()
    manager.start_kernel(stdout=subprocess.DEVNULL)
    client = manager.client()
    client.start_channels()
    # wait_for_ready has pauses of its own, so it comes after the clock has stopped.
    reply = client.execute(CELL, reply=True, timeout=PATIENCE)
    first = milliseconds_since(began)
    if reply["content"]["status"] != "ok":
        raise RuntimeError(f"the cell gave {reply}")
    client.wait_for_ready(timeout=PATIENCE)
    later = [timed_cell(client) for _ in range(int(sys.argv[1]))]
    client.stop_channels()
    manager.shutdown_kernel(now=True)
    print(json.dumps({"first": first, "later": later}))


main()
