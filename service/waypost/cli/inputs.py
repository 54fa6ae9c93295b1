"""Reads what people give a command: files, JSON and NAME=VALUE pairs."""

import sys
from collections.abc import Iterable
from pathlib import Path

from waypost.cli.output import CommandError, ExitCode

# The most that any call takes.
_MAX_CHARACTERS = 16 << 20

INT32_MAX = (1 << 31) - 1
INT64_MAX = (1 << 63) - 1


def read_text(path: Path) -> str:
    """A file, or standard input for `-`. A byte-order mark and CRLF leave no trace."""
    is_stdin = str(path) == "-"
    try:
        with open(sys.stdin.fileno() if is_stdin else path, encoding="utf-8-sig", closefd=not is_stdin) as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        raise CommandError("UNREADABLE_FILE", f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        cause = f"the byte 0x{error.object[error.start]:02x} does not fit"
        raise CommandError("UNREADABLE_FILE", f"{path} is not UTF-8 ({cause}); save it as UTF-8") from None
    if len(text) > _MAX_CHARACTERS:
        raise CommandError("TOO_LARGE", f"{path} is larger than 16 MiB")
    return text


def json_argument(argument: str) -> str:
    """JSON as it was typed, from `@FILE`, or from standard input for `-`. The server checks it."""
    return read_text(Path(argument.removeprefix("@"))) if argument == "-" or argument.startswith("@") else argument


def pairs(option: str, items: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise CommandError("USAGE", f"{option} takes NAME=VALUE, not {item!r}", ExitCode.USAGE)
        found[name] = value
    return found
