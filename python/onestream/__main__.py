"""Prints each backend with its library and devices, or why it is unavailable.

`python -m onestream check SCRIPT` looks for races in a program instead: see its --help.
"""

import argparse
import json
import os
import sys

from . import _native


def check(arguments: list[str]) -> int:
    site = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_check_site")
    return _native.run_check(arguments, os.path.abspath(_native.__file__), sys.executable, site, sys.path)


def main() -> None:
    if sys.argv[1:2] == ["check"]:
        sys.exit(check(sys.argv[2:]))
    parser = argparse.ArgumentParser(prog="python -m onestream", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the same for programs")
    as_json, backends = parser.parse_args().json, _native.backends()
    if as_json:
        listed = [
            {
                "name": name,
                "available": error is None,
                "library": library,
                "devices": [{"device": device, "name": product} for device, product in devices],
                "error": error,
            }
            for name, library, devices, error in backends
        ]
        return print(json.dumps({"version": _native.__version__, "backends": listed}, indent=2))
    for name, library, devices, error in backends:
        print(f"{name}: {library}" if error is None else f"{name}: unavailable\n  {error}")
        for device, product in devices:
            print(f"  {device}  {product}")


if __name__ == "__main__":
    main()
