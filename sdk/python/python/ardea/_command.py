"""Starts the wheel's own `ardea` command."""

import os
import signal
import subprocess
import sys
from pathlib import Path
lazy from importlib import metadata

from ._errors import JobError

INTERRUPTED = 130


def find() -> str:
    beside = Path(sys.executable).with_name("ardea")
    if sys.prefix != sys.base_prefix and beside.exists():
        return str(beside)
    return next(str(it.locate()) for it in metadata.files("ardea") or () if it.name == "ardea")


def run(arguments: list[str], home: Path | None) -> None:
    """Calls `ardea run`. With a `home` of its own, what it says is shown only if it fails."""
    environment = {"ARDEA_PYTHON": sys.executable, **os.environ}
    environment |= {"ARDEA_HOME": str(home)} if home else {}
    sys.stdout.flush()
    # In a group of its own, it gets each Ctrl-C once: from here, wherever that came from.
    child = subprocess.Popen(
        [find(), "run", *arguments],
        env=environment,
        stderr=subprocess.PIPE if home else None,
        text=True,
        process_group=0,
    )
    while child.returncode is None:
        try:
            said = child.communicate()[1]
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
            said = None
    if child.returncode == INTERRUPTED:
        raise SystemExit(INTERRUPTED)
    if child.returncode == 2 and not said:
        raise JobError("it wasn't started; see above")
    if child.returncode:
        raise JobError(said or "the job has failed; see above")
