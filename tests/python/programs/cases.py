"""Runs a program's cases in one process, since a GPU context takes seconds to make."""

import faulthandler
import inspect
import sys
import traceback


def run_all(names):
    """Each case runs twice, since its first round loads kernels and fills caches, which waits for the device."""
    failed = False
    for name, case in list(names.items()):
        is_case = inspect.isfunction(case) and case.__module__ == "__main__" and not name.startswith("_")
        if is_case and (name in sys.argv or len(sys.argv) == 1):
            faulthandler.dump_traceback_later(90, exit=True)
            try:
                case(), case()
            except BaseException:
                failed = True
                traceback.print_exc()
    sys.exit(failed)
