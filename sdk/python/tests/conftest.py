import json
import signal
import subprocess
import sys
import textwrap
import time

import ardea
import pytest

# A shell has a job in the background ignore Ctrl-C, and the scripts under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def topology():
    return ardea.Topology("test", retries=0, checkpoint_interval="50ms")


class Home:
    """An empty working directory, which is also `ARDEA_HOME`."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))

    def run(self, *words, status=0):
        words = [sys.executable if it == "python" else str(it) for it in words]
        ended = subprocess.run(words, capture_output=True, check=False, text=True)
        assert ended.returncode == status, ended.stderr
        return ended

    def rows(self, *words):
        return [json.loads(it) for it in self.run(*words).stdout.splitlines()]

    def until(self, name, condition):
        deadline = time.monotonic() + 60
        while True:
            said = subprocess.run(
                ["ardea", "status", name, "--json"], capture_output=True, check=False
            ).stdout
            if said and condition(status := json.loads(said)):
                return status
            assert time.monotonic() < deadline, said


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARDEA_HOME", str(tmp_path))
    return Home(tmp_path)
