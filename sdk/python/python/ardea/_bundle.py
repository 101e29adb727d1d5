"""Packs the code of a topology's components into one zip file, which Python can run."""

import functools
import io
import json
import logging
import marshal
import operator
import os
import pickle
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, LazyImportType
from typing import Any, TypeAliasType

import cloudpickle  # type: ignore[import-untyped]

from . import _native
from ._errors import JobError
from ._values import name_class

# Unpacks the archive in $1 once for each host, and runs the bundle in $2 with its Python.
UNPACK = """( flock 9; [ -d "$1.d" ] || { rm -rf "$1.t"; mkdir "$1.t" && tar -xf "$1" -C "$1.t" &&
mv "$1.t" "$1.d"; } ) 9>"$1.lock" && exec "$1.d/bin/python" "$2"
"""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the classes that go by value, since other components may be sent their instances."""

    def __init__(self, file: io.BytesIO, classes: dict[str, type]) -> None:
        super().__init__(file)
        self.classes = classes

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, LazyImportType):
            return operator.getitem, ([value.resolve()], 0)
        if isinstance(value, TypeAliasType) and value.__module__ == "__main__":
            return operator.getitem, ([value.__value__], 0)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[name_class(value)] = value
            if "<locals>" in value.__qualname__:
                # cloudpickle would drop that part of its name.
                reduced[2][0]["__qualname__"] = value.__qualname__
        return reduced


def _logging() -> dict[str, Any]:
    """How the script has set up `logging`, as far as that can hold for an instance's log."""
    loggers = logging.root.manager.loggerDict.items()
    formats = [
        it.formatter for it in logging.root.handlers if type(it.formatter) is logging.Formatter
    ]
    levels = {name: it.level for name, it in loggers if isinstance(it, logging.Logger) and it.level}
    return {"levels": levels | {"": logging.root.level}, "formatter": next(iter(formats), None)}


class Bundle:
    def __init__(self, folder: Path, files: list[Path]) -> None:
        """`folder` has the script, and the modules and the `files` that are shipped with it."""
        self.folder, self.files = folder.absolute(), files
        self.entries: dict[str, bytes] = {}
        self.classes: dict[str, type] = {}

    def _pickle(self, value: object, place: dict[str, object]) -> bytes:
        try:
            _Pickler(pickled := io.BytesIO(), self.classes).dump(value)
        except (TypeError, pickle.PicklingError) as error:
            raise JobError(
                f"{place['file']}:{place['line']}: this can't be copied to another process: {error}. "
                "Open connections, files and locks in a class's `open`, or in the function itself"
            ) from None
        return pickled.getvalue()

    def copier(self, own: object, place: dict[str, object]) -> Callable[[], object]:
        """What makes copies of an object as it is now."""
        return functools.partial(pickle.loads, self._pickle(own, place))

    def add(self, name: str, code: object, place: dict[str, object]) -> None:
        self.entries[f"parts/{name}"] = self._pickle(code, place)

    def _shipped(self) -> Iterator[tuple[Path, Path]]:
        """Each file that a host lacks, after the folder from which it is imported."""
        modules = [
            Path(file) for it in list(sys.modules.values()) if (file := vars(it).get("__file__"))
        ]
        tops = {it.parent for it in self.folder.glob("*/__init__.py")}
        named = {it.partition(".")[0] for it in sys.modules}
        tops |= {
            self.folder / it
            for it in named
            if any(m.is_relative_to(self.folder / it) for m in modules)
        }
        own = [*self.folder.glob("*.py"), *(it for top in tops for it in top.rglob("*.py"))]
        for path in (self.folder / it for it in self.files):
            if not path.exists() or not path.resolve().is_relative_to(self.folder.resolve()):
                raise JobError(
                    f"`files` are to be in the script's folder, and `{path}` isn't there"
                )
            own += [it for it in [path, *path.rglob("*")] if it.is_file()]
        yield from ((self.folder, it) for it in sorted(set(own)))
        for package in Path(__file__).parent, Path(cloudpickle.__file__).parent:
            yield from ((package.parent, it) for it in package.iterdir() if it.is_file())

    def outline(self, outline: dict[str, Any], site: dict[str, Any]) -> str:
        """Writes the bundle, and completes an outline with the command that runs it."""
        while name := next(
            (it for it in self.classes if f"classes/{it}" not in self.entries), None
        ):
            self.entries[f"classes/{name}"] = self._pickle(
                self.classes[name], {"file": name, "line": 1}
            )
        settings = {
            "version": sys.version_info[:2],
            "folder": str(self.folder),
            "path": None if site.get("ships") else [os.path.abspath(it) for it in sys.path],
        }
        descriptor, path = tempfile.mkstemp(".zip", "python-", site["scratch"])
        with (
            open(descriptor, "wb") as file,
            zipfile.ZipFile(file, "w", strict_timestamps=False) as zip,
        ):
            zip.write(Path(__file__).with_name("_boot.py"), "__main__.py")
            zip.writestr("settings.json", json.dumps(settings))
            zip.writestr("logging", pickle.dumps(_logging()))
            for name, content in self.entries.items():
                zip.writestr(name, content)
            for folder, shipped in self._shipped() if site.get("ships") else ():
                zip.write(shipped, "code" / shipped.relative_to(folder))
        command, files = [site.get("python") or sys.executable], [path]
        if archive := site.get("environment"):
            command, files = ["sh", "-c", UNPACK, "sh"], [os.path.abspath(archive), path]
        return _native.outline(json.dumps(outline), command, files)
