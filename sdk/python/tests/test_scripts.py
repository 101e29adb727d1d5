"""Scripts, as users start them."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

ENDLESS = """
    import dataclasses, logging, os
    import ardea, helpers.text

    print("side effect", file=open("effects", "a"))
    logging.basicConfig(level=logging.INFO, format="said: %(message)s")

    @dataclasses.dataclass
    class Total:
        sum: int = 0
        # new field

    class Numbers(ardea.Source):
        def partitions(self):
            return ["a", "b"]

        def read(self, partition, position):
            logging.info(helpers.text.GREETING + ardea.path("name.txt").read_text())
            for n in range(position or 0, 1000):
                while n == 500 and not os.path.exists("go"):
                    yield None
                yield n, n + 1

    class Sum(ardea.Bolt):
        def new_state(self):
            return Total()

        def execute(self, n, context):
            context.state.sum += n

        def finish(self, context):
            context.emit(context.state)

    topology = ardea.Topology(files=["name.txt"])
    topology.source(Numbers()).key_by(lambda n: n % 2).process(Sum()).print()
    topology.run()
"""


@pytest.fixture
def endless(home):
    home.write("code/job.py", ENDLESS)
    home.write("code/helpers/text.py", "GREETING = 'hello '")
    home.write("code/name.txt", "you")


def has_half(status):
    return status["components"].get("sum", {}).get("in") == 1000


def test_the_examples(home):
    home.write("book.txt", "a größe\nb a")
    rows = home.rows("python", ROOT / "examples/python/wordcount.py", "book.txt")
    assert sorted((it["word"], it["count"]) for it in rows) == [("a", 2), ("b", 1), ("größe", 1)]
    rows = home.rows("python", ROOT / "examples/python/clicks.py", ROOT / "examples/clicks.jsonl")
    rows = sorted(
        (it["page"], it["window_start"][11:16], it["clicks"], it["revenue"]) for it in rows
    )
    assert rows == [("/", "10:00", 1, 12.5), ("/shop", "10:00", 1, 19.9), ("/shop", "10:01", 1, 5)]


def test_the_docs(home):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())
    shutil.copytree(ROOT / "examples", "examples")
    for at, block in enumerate(blocks):
        home.write(f"block_{at}.py", block)
        home.run("python", *["-m", "pytest"] * ("def test_" in block), f"block_{at}.py")
    home.run("mypy", "--strict", *(f"block_{at}.py" for at in range(len(blocks))))


def test_ctrl_c_stops_at_a_checkpoint_and_new_code_resumes(home, endless):
    job = subprocess.Popen([sys.executable, "code/job.py"], stderr=subprocess.PIPE, text=True)
    home.until("job", has_half)
    job.send_signal(signal.SIGINT)
    said = job.communicate()[1]
    assert job.returncode == 130 and "said: hello you" in said and "Traceback" not in said
    home.write("go", "")
    home.write("code/job.py", ENDLESS.replace("Sum", "Renamed"))
    assert "call `run(resume=True)`" in home.run("python", "code/job.py", status=1).stderr
    home.write("code/job.py", ENDLESS.replace("# new field", "unit: str = 'm'"))
    rows = sorted(home.rows("python", "code/job.py"), key=repr)
    assert rows == [{"sum": 2 * sum(range(it, 1000, 2)), "unit": "m"} for it in (0, 1)]
    assert Path("effects").read_text() == "side effect\n" * 3


def test_a_submitted_job_has_its_own_code_and_needs_only_an_interpreter(home, endless):
    home.run("ardea", "submit", "code/job.py", "--python", Path(sys.executable).resolve())
    shutil.rmtree("code")
    home.run("ardea", "restart", "job")
    home.write("go", "")
    assert (
        home.until("job", lambda it: it["state"] in ("finished", "failed"))["state"] == "finished"
    )
    assert sorted(it["sum"] for it in home.rows("ardea", "logs", "job", "stdout")) == [
        499000,
        500000,
    ]


def test_another_version_of_python_is_refused_at_the_start(home, endless):
    version = home.run("/usr/bin/python3", "-V").stdout.split()[1].rpartition(".")[0]
    said = home.run(
        "ardea", "submit", "code/job.py", "--python", "/usr/bin/python3", status=1
    ).stderr
    assert re.search(f"built with Python 3.\\d+, and `/usr/bin/python3` on .* is {version};", said)


def test_an_interpreter_that_cannot_start_is_explained(home):
    home.write(
        "job.py",
        """
        import ardea

        topology = ardea.Topology(retries=0)
        topology.read_items([1]).print()
        topology.run()
        """,
    )
    home.write("unloadable", "#!/bin/sh\nexit 127\n")
    (home.path / "unloadable").chmod(0o755)
    for name, cure in ("missing", "install it on every host"), ("unloadable", "lack a library"):
        words = "ardea", "run", "job.py", "--fresh", "--python", home.path / name
        assert cure in home.run(*words, status=1).stderr
