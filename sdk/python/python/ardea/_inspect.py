"""Describes one class to a topology in YAML, Rust or C++, as `-m ardea._inspect CLASS FOLDER`."""

import functools
import inspect
import json
import sys
from pathlib import Path
from typing import Any

from . import _errors, _native
from ._bundle import Bundle
from ._code import KINDS, Code, describe, kind_of
from ._values import find_class


def _argument(text: str, parameter: inspect.Parameter) -> object:
    """Reads text as the type that a parameter's hint or default has."""
    kind = parameter.annotation
    kind = type(parameter.default) if kind is parameter.empty else kind
    kind = next((it for it in (bool, int, float) if kind == it | None), kind)
    if kind is bool:
        return {"true": True, "false": False}[text.lower()]
    return kind(text) if kind in (int, float) else text


def _outline(name: str, folder: Path, asker: _native.Parent) -> str:
    if ":" not in name:
        raise _errors.JobError(f"write `{name}` as `MODULE:CLASS`")
    sys.path.insert(0, str(folder))
    kind: Any = find_class(name)
    parameters = inspect.signature(kind, eval_str=True).parameters
    given = {
        it: _argument(text, parameters[it]) for it, text in asker.values.items() if it in parameters
    }
    parts, bundle = {}, Bundle(folder, [])
    # The caller reports an argument that the class doesn't take.
    if given.keys() == asker.values.keys():
        own = (build := functools.partial(kind, **given))()
        code = Code(kind_of(own, *KINDS), build)
        bundle.add(name, code, {"file": name, "line": 1})
        parts[name] = describe(code.kind, own, None)
    outline = {"values": [], "variables": list(parameters), "parts": parts}
    return bundle.outline(outline, json.loads(asker.site))


if __name__ == "__main__" and (parent := _native.Parent.find()):
    try:
        parent.answer(_outline(sys.argv[1], Path(sys.argv[2]).absolute(), parent))
    except Exception as error:
        parent.refuse(sys.argv[1], f"can't load `{sys.argv[1]}`: {_errors.describe(error)[1]}")
