"""The exceptions that mean something to the engine, and how any exception is shown."""

import os
import traceback

HIDDEN = (
    os.path.dirname(__file__) + os.sep,
    "<frozen importlib",
    os.path.join(os.path.dirname(os.__file__), "importlib"),
)


class BadRecord(Exception):
    """The record is at fault, and not the code. It becomes a dead letter, and the job goes on."""


class Fatal(Exception):
    """A restart can't cure this, so the job fails at once."""


class EncodingError(Fatal):
    """A value can't be sent or saved."""


class Unavailable(Exception):
    """A server is down. The source's read or the sink's publish is tried again, for ever."""


class JobError(Exception):
    """The topology has a mistake, or the job has failed."""


class Unwind(BaseException):
    """The engine has ended this call, as for a rewind."""


for public in BadRecord, Fatal, EncodingError, Unavailable, JobError:
    public.__module__ = "ardea"


def describe(error: BaseException) -> tuple[str, str]:
    """What kind an exception is, and its text, with a traceback of the user's own lines."""
    if isinstance(error, BadRecord):
        return "bad", str(error)
    if isinstance(error, Unavailable):
        return "unavailable", str(error)
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [it for it in shown.stack if not it.filename.startswith(HIDDEN)]
    text = "".join(shown.format()).rstrip()
    if shown.stack:
        # Lists of jobs show only a failure's first line.
        text = f"{next(shown.format_exception_only()).splitlines()[0]}\n{text}"
    return "fatal" if isinstance(error, Fatal) else "other", text
