"""Python runs this at its start in each process of a checked program. It has the recorder told each thread's line."""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import threading


def _watch_lines() -> None:
    from onestream import _native

    others = ["/site-packages/", "/dist-packages/", "torchinductor_", os.path.dirname(_native.__file__) + "/"]
    # The package that is run with -m is the user's even if it is installed, unless it only runs other code.
    package = os.environ.get("ONESTREAM_CHECK_MODULE", "").partition(".")[0]
    users = [] if package in ("", "torch", "pytest") else [f"-packages/{package}/"]
    _native.watch_lines([*others, sysconfig.get_path("stdlib") + "/"], users)
    threading.settrace(_native.trace_line)
    sys.settrace(_native.trace_line)


def _run_the_hidden_one() -> None:
    """This module has taken the name of any that the installation has."""
    elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec(__name__, elsewhere)) and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


# The program may start an interpreter that lacks onestream.
with contextlib.suppress(ImportError, AttributeError):
    _watch_lines()
_run_the_hidden_one()
