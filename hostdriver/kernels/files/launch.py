"""Starts a kernel: launch.py LANGUAGE -f CONNECTION_FILE."""

import importlib
import sys

KERNELS = {
    "python": "coppice_kernels.python.PythonKernel",
    "javascript": "coppice_kernels.node.JavaScriptKernel",
    "typescript": "coppice_kernels.node.TypeScriptKernel",
    "bash": "coppice_kernels.bash.BashKernel",
}

# ipykernel does without a debugger and a completer that it cannot import, and starts sooner.
UNUSED = ("debugpy", "jedi")


def main() -> None:
    kernel = KERNELS[sys.argv.pop(1)]
    sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]  # None makes an import fail
    application = importlib.import_module("ipykernel.kernelapp").IPKernelApp.instance(kernel_class=kernel)
    # History is a write to SQLite for each cell.
    application.config.HistoryManager.enabled = False
    application.config.InteractiveShell.colors = "nocolor"
    application.config.PlainTextFormatter.max_seq_length = 0
    application.initialize()
    for name in UNUSED:
        del sys.modules[name]
    application.start()


main()
