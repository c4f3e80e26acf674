"""Running a function once a module has been imported, without importing or changing that module."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, Callable[[], None]] = {}


class _NotingLoader:
    """Stands in for a module's loader until the module is about to run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if then := _waiting.pop(self._spec.name, None):
            then()


class _Watcher:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotingLoader(spec)  # type: ignore[assignment]
        return spec


_watcher = _Watcher()


def when_imported(name: str, then: Callable[[], None]) -> None:
    if sys.modules.get(name) is not None:
        return then()
    _waiting[name] = then
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def cancel(name: str) -> None:
    _waiting.pop(name, None)
