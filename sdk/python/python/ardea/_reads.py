"""Which fields of a record a function can look at, so that no others need be made for it."""

import dis
from types import FunctionType, MethodType

# With any of these, code can reach a variable without naming it.
PRYING = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals"}
CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")


def _field(after: list[dis.Instruction]) -> str | None:
    """The name in `[NAME]`, `.get(NAME)` or `.get(NAME, CONSTANT)`, if they begin with one."""
    match [(it.opname, "[]" if it.argrepr == "[]" else it.argval) for it in after]:
        case [("LOAD_CONST", str(name)), ("BINARY_OP", "[]"), *_]:
            return name
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", str(name)), ("CALL", 1), *_]:
            return name
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", str(name)), (load, _), ("CALL", 2)]:
            return name if load in CONSTANTS else None
    return None


def fields_read(function: object, position: int) -> list[str] | None:
    """The fields of one argument, or `None` if anything else may be done with it."""
    if isinstance(function, MethodType):
        function, position = function.__func__, position + 1
    if not isinstance(function, FunctionType) or position >= function.__code__.co_argcount:
        return None
    code = function.__code__
    record = code.co_varnames[position]
    # As in a query of pandas, which looks `@name` up among its caller's variables.
    is_quoted = any(isinstance(it, str) and f"@{record}" in it for it in code.co_consts)
    if is_quoted or record in code.co_cellvars or PRYING.intersection(code.co_names):
        return None
    fields, instructions = [], list(dis.get_instructions(code))
    for at, it in enumerate(instructions):
        names = it.argval if isinstance(it.argval, tuple) else (it.argval,)
        if it.opcode in dis.haslocal and record in names:
            is_on_top = record not in names[:-1] and it.opname.endswith(("LOAD_FAST", "_BORROW"))
            if not is_on_top or (field := _field(instructions[at + 1 : at + 5])) is None:
                return None
            fields.append(field)
    return fields
