"""The `waypost` command."""

import gc
import sys


def main() -> None:
    # Most of a command's time goes on imports. What they make lives for good, so the collector need never visit it.
    gc.disable()
    from waypost.cli.app import build

    app = build(sys.argv[1] if len(sys.argv) > 1 else "")
    gc.freeze()
    gc.enable()
    app(prog_name="waypost")
