"""JavaScript and TypeScript, run by node/main.mts."""

import json
import os
from pathlib import Path
from typing import ClassVar

from .relay import RelayKernel

MAIN = Path(__file__).parent.parent / "node" / "main.mjs"

FLAGS = (
    "--expose-internals",  # for Node's own parser
    "--experimental-import-meta-resolve",  # to import from the working folder
    "--no-force-async-hooks-checks",  # which would abort the process after an interrupt
)


class JavaScriptKernel(RelayKernel):
    banner = "node"
    language_info: ClassVar[dict[str, str]] = {"name": "javascript", "mimetype": "text/javascript", "file_extension": ".js"}

    def command(self, requests: int, events: int) -> list[str]:
        # So that require finds what `npm install -g` adds.
        os.environ.setdefault("NODE_PATH", "/usr/local/lib/node_modules")
        return ["node", *FLAGS, str(MAIN), self.language_info["name"], str(requests), str(events)]

    def request(self, code: str) -> bytes:
        return json.dumps({"code": code}).encode() + b"\n"

    def interrupt(self) -> None:
        self.child.send(b"{}\n")
        # Node lets the signal pass. It is for the programs that the cell may be waiting for.
        super().interrupt()


class TypeScriptKernel(JavaScriptKernel):
    language_info: ClassVar[dict[str, str]] = {"name": "typescript", "mimetype": "text/typescript", "file_extension": ".ts"}
