"""The Python half of python/src/interpreter/variables.rs, which finds what `parallel` keeps alive."""

import sys
from collections import deque
from types import BuiltinFunctionType, FunctionType, ModuleType

CO_OPTIMIZED = 1
"""The flag of a function's code. `inspect` has it too, but is slow to import."""
HAVE_GC = 1 << 14
"""The flag of a class whose instances can refer to other objects."""
_BUILT_IN_LENGTHS = [collection.__len__ for collection in (list, tuple, dict, set, frozenset, deque)]


def describe_caller() -> tuple[list[object], dict[str, object], set[str]]:
    """The values of the caller's variables, its globals, and the names of the globals and attributes that it uses."""
    if (caller := sys._getframe().f_back) is None:
        return [], {}, set()
    variables = caller.f_locals
    values = list(variables.values())
    # Before 3.13 a function's frame keeps this copy, and with it values that the function has since dropped. The three
    # references are the frame's, this variable's and the argument's, so nobody has the copy from `locals()`.
    if sys.version_info < (3, 13) and caller.f_code.co_flags & CO_OPTIMIZED and sys.getrefcount(variables) == 3:
        variables.clear()
    return values, caller.f_globals, set(caller.f_code.co_names)


def kind_of_class(cls: type) -> str:
    # A metaclass can answer for any name, so only the classes' own dictionaries are asked.
    names = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    is_code = issubclass(cls, (type, ModuleType, FunctionType, BuiltinFunctionType))
    if is_code or "__dlpack__" in names or not cls.__flags__ & HAVE_GC:
        return "leaf"
    if any(names.get("__len__") is length for length in _BUILT_IN_LENGTHS):
        return "collection"
    return "namespace" if "__dict__" in names else "record"
