"""Times Waypost beside its peers and its floor, and prints the ratios."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import page
from benchmarks.groups import COMPARISONS, INTERFACES, run_apart
from benchmarks.results import Row, Timings, interfaces_table, ratios_table
from waypost.hosting.cluster import embedded_database


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*COMPARISONS, INTERFACES],
        default=COMPARISONS,
        metavar="GROUP",
        help=f"any of {', '.join(COMPARISONS)}; or {INTERFACES}, which runs only when it is named",
    )
    parser.add_argument("--seconds", type=float, default=5, help="for each side of a row that has no fixed size (5)")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    arguments = parser.parse_args()
    if not 0 < arguments.seconds <= 60:
        parser.error("--seconds must be above 0, and at most 60")
    if arguments.write and set() < set(arguments.only) - {INTERFACES} < set(COMPARISONS):
        parser.error(f"--write replaces a whole table: give no --only, or --only {INTERFACES}")
    return arguments


def main() -> None:
    arguments = _arguments()
    results: list[Row | Timings] = []
    failed = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinds, so that Postgres is stopped.
    with (
        tempfile.TemporaryDirectory(prefix="waypost-bench-") as folder,
        embedded_database(Path(folder, "data")) as cluster_url,
    ):
        for group in arguments.only:
            began = time.monotonic()
            try:
                results += run_apart(group, cluster_url, arguments.seconds)
            except Exception:
                traceback.print_exc()
                failed.append(group)
            print(f"{group}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    rows = [each for each in results if isinstance(each, Row)]
    timings = [each for each in results if isinstance(each, Timings)]
    if rows:
        print(f"\n{ratios_table(rows)}")
    if timings:
        print(f"\n{interfaces_table(timings)}")
    if failed:
        sys.exit(f"These groups failed, and nothing was written: {', '.join(failed)}")
    if arguments.write:
        page.write(rows, timings, arguments.seconds)


if __name__ == "__main__":
    main()
