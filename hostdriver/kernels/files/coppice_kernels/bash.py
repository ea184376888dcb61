"""Bash, as one interactive shell: only such a shell outlives SIGINT, and goes back to its prompt."""

import shlex
from typing import Any, ClassVar

from .child import Event
from .relay import RelayKernel


class BashKernel(RelayKernel):
    banner = "bash"
    language_info: ClassVar[dict[str, str]] = {"name": "bash", "mimetype": "text/x-sh", "file_extension": ".sh"}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        done = f"""builtin printf '{{"event": "done", "status": %d}}\\n' "$?" >&{self.events}"""
        # The shell's own stderr gets its prompts, whatever a cell sets them to, and is dropped.
        self.child.send(f"set +H +o history; unset HISTFILE; readonly PROMPT_COMMAND={shlex.quote(done)}\n".encode())

    def command(self, requests: int, events: int) -> list[str]:
        self.events, self.stderr = events, requests
        # Once the requests are its stdin, their number is free to keep stderr for the cells.
        shell = f"exec bash --norc --noprofile --noediting -i <&{requests} {requests}>&2 2>/dev/null"
        return ["bash", "-c", shell]

    def request(self, code: str) -> bytes:
        started = f"""builtin echo '{{"event": "started"}}' >&{self.events}"""
        cell = shlex.quote(code)
        # What is sourced acts as a script does. The cell's input is empty, and it lacks the kernel's pipes.
        script = shlex.quote(f"builtin eval -- {cell} </dev/null")
        source = f"builtin source /dev/stdin <<<{script} 2>&{self.stderr} {self.stderr}>&- {self.events}>&-"
        return f"{started}; {source}\n".encode(errors="replace")

    def error_of(self, done: Event) -> dict[str, Any] | None:
        status = done["status"]
        if status == 0:
            return None
        return {"ename": "ExitStatus", "evalue": str(status), "traceback": [f"The last command ended with status {status}"]}
