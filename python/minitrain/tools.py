"""The commands, such as mini_train, as pip installs them."""

import os
import signal
import sys
from typing import NoReturn

from . import _core, host
from .plugins import PREFIX

SIGNALS = {
    *(signal.SIGINT, signal.SIGHUP, signal.SIGTERM),
    *(signal.SIGXCPU, signal.SIGUSR1, signal.SIGUSR2),
}


def main() -> NoReturn:
    """Becomes the program of the same name, which comes back to this Python for --python-layers."""
    program = PREFIX / "bin" / os.path.basename(sys.argv[0])
    os.environ.setdefault("MINI_PYTHON", sys.executable)
    os.execv(program, [str(program), *sys.argv[1:]])


def hear_signals_again() -> None:
    """A layer's worker processes would inherit the tool's deafness, and could not be ended."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the tool still has to save
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def run_here(tool: str, words: list[str]) -> int:
    """Runs a tool inside this process, where its nets can have Python layers."""
    os.environ["MINI_PYTHON"] = sys.executable
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.register_at_fork(after_in_child=hear_signals_again)
    sys.argv = [tool]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    host.ALLOWED.set(True)
    return _core.run_tool([os.fsencode(word) for word in (str(PREFIX / "bin" / tool), *words)])
