"""hotrow's compiled parts: the programs lie in `bin`, and the libraries in `lib`."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def hotrowd() -> NoReturn:
    _become("hotrowd")


def hotrow() -> NoReturn:
    _become("hotrow")
