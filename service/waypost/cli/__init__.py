"""The `waypost` command."""

import sys


def main() -> None:
    from waypost.cli.app import build

    build(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="waypost")
