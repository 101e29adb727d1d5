"""Maturin's build, with the `ardea` command added to the wheel."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin

SCRIPTS = Path("data/scripts")


def _build_command() -> str:
    build = "cargo build --locked --release -p ardea-cli --message-format json-render-diagnostics"
    lines = subprocess.run(build.split(), stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(path for line in reversed(lines) if (path := json.loads(line).get("executable")))


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Builds the wheel. `ARDEA_COMMAND` names a command that has been built already."""
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(os.environ.get("ARDEA_COMMAND") or _build_command(), SCRIPTS / "ardea")
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        shutil.rmtree(SCRIPTS.parent)
