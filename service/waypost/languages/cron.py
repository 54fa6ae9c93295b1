"""The times that a cron expression names in a time zone.

When clocks change, a fixed time of day comes once: just after the gap if it was skipped, and on the first pass if it
was repeated. An expression with `*` for its hour or its minute follows the time that really passes.
"""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import groupby
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from waypost.languages.faults import SourceError, shorten

_LONGEST_CLOCK_CHANGE, _MINUTE = timedelta(hours=2), timedelta(minutes=1)
_HORIZON_YEARS = 50


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}  # That one may differ from replica to replica.


class Cron:
    def __init__(self, expression: str, time_zone: str) -> None:
        """Raises SourceError."""
        if time_zone not in _zones():
            raise SourceError(f"there is no time zone {shorten(time_zone)!r}; give one such as Europe/Paris")
        try:
            seconds = CronSim(expression, datetime.now(UTC)).seconds
        except CronSimError as error:
            fields = "give the minute, hour, day, month and weekday, such as '30 2 * * MON-FRI'"
            raise SourceError(f"the cron expression cannot be read ({error}); {fields}") from None
        # The library allows for a change of the clocks only with five fields, so the seconds are added here.
        self._minutes, self._zone = " ".join(expression.split()[-5:]), ZoneInfo(time_zone)
        self._follows_clock = any(field.startswith("*") for field in self._minutes.split()[:2])
        self._seconds = [timedelta(seconds=it) for it in sorted(seconds)]

    def after(self, moment: datetime) -> Iterator[datetime]:
        """In UTC."""
        start = (moment - _MINUTE).astimezone(self._zone)
        if self._follows_clock:  # With a zone, the library steps by whole hours, and some clocks change by half of one.
            minutes = (it for it, _ in groupby(heapq.merge(self._on_the_clock(start, 0), self._on_the_clock(start, 1))))
        else:
            minutes = (it.astimezone(UTC) for it in CronSim(self._minutes, start))
        times = (minute + second for minute in minutes for second in self._seconds)
        return (it for it in times if it > moment)  # In a repeated hour it may also give times of the first pass.

    def _on_the_clock(self, start: datetime, fold: int) -> Iterator[datetime]:
        """In UTC, the minutes that the clock really shows. `fold` chooses the pass of one that it shows twice."""
        for shown in CronSim(self._minutes, start.replace(tzinfo=None) - _LONGEST_CLOCK_CHANGE):
            if shown.year > start.year + _HORIZON_YEARS:  # An expression may name only times that are skipped.
                return
            time = shown.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)
            if time.astimezone(self._zone).replace(tzinfo=None) == shown:
                yield time

    def latest(self, first: datetime, now: datetime) -> datetime:
        """The last time that has come, given one that has."""
        if next(self.after(first), now + _LONGEST_CLOCK_CHANGE) > now:
            return first
        # Going backwards is not exact around a change of the clocks, so it only finds a place to go forwards from.
        earlier = (now - _LONGEST_CLOCK_CHANGE - _MINUTE).astimezone(self._zone)
        recent = next(CronSim(self._minutes, earlier, reverse=True), first).astimezone(UTC)
        for time in self.after(max(first, recent - _MINUTE)):
            if time > now:
                break
            first = time
        return first
