"""An instance's process. It loads one component's code from a bundle, and never runs the script."""

import atexit
import functools
import linecache
import logging
import os
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any

from . import _native
from ._values import CLASSES

# Where the script's folder is, or its copy.
folder: Path | None = None


def _set_up_logging(settings: dict[str, Any]) -> None:
    logging.basicConfig()
    if settings["formatter"]:
        logging.root.handlers[0].setFormatter(settings["formatter"])
    for name, level in settings["levels"].items():
        logging.getLogger(name).setLevel(level)


def _end() -> None:
    atexit._run_exitfuncs()
    sys.stdout.flush()


def serve(bundle: zipfile.ZipFile, original: str, shipped: str | None) -> None:
    def load(name: str) -> Any:
        return pickle.loads(bundle.read(name))

    global folder
    folder = Path(shipped or original)
    # Functions from the script name it by its old path, and tracebacks show their lines.
    for script in folder.glob("*.py") if shipped else ():
        lines = script.read_text(errors="replace").splitlines(keepends=True)
        name = os.path.join(original, script.name)
        linecache.cache[name] = (0, None, lines, name)
    for entry in bundle.namelist():
        if entry.startswith("classes/"):
            CLASSES[entry.removeprefix("classes/")] = functools.cache(
                functools.partial(load, entry)
            )
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _set_up_logging(load("logging"))
    _native.serve(functools.partial(load, f"parts/{os.environ['ARDEA_PART']}"), _end)


def path(name: str | os.PathLike[str]) -> Path:
    """Where one of a topology's `files` is, on whichever host this runs."""
    return (folder or Path(sys.path[0])) / name
