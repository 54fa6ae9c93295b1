"""Cron expressions on the days on which clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from waypost.languages.cron import Cron
from waypost.languages.faults import SourceError

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
CHANGES = [
    ("Europe/Paris", "2026-03-29T01:00"),
    ("Europe/Paris", "2026-10-25T01:00"),
    ("America/New_York", "2026-03-08T07:00"),
    ("America/New_York", "2026-11-01T06:00"),
    ("America/Santiago", "2025-09-07T04:00"),  # At midnight.
    ("America/Santiago", "2025-04-06T03:00"),
    ("Australia/Lord_Howe", "2026-10-03T15:30"),  # By half an hour.
    ("Australia/Lord_Howe", "2026-04-04T15:00"),
    ("Antarctica/Troll", "2026-03-29T01:00"),  # By two hours.
    ("Antarctica/Troll", "2026-10-25T01:00"),
]
ALL_HOURS, QUARTERS = range(24), range(0, 60, 15)
FIXED = {f"{minute} {hour} * * *": ([minute], [hour]) for hour in (23, 0, 1, 2, 3) for minute in (0, 15, 45)}
FIXED["0,45 1-3 * * *"] = ([0, 45], [1, 2, 3])
PASSING = {"*/15 * * * *": (QUARTERS, ALL_HOURS), "15 * * * *": ([15], ALL_HOURS)}
PASSING |= {f"*/15 {hour} * * *": (QUARTERS, [hour]) for hour in (0, 1, 2, 3)}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def readings(zone, begin, end):
    """For each minute: the time, what the wall clock shows, and the minutes that the wall clock has newly reached."""
    reached = begin.astimezone(zone).replace(tzinfo=None)
    for number in range(1, (end - begin) // MINUTE):
        now = begin + number * MINUTE
        wall = now.astimezone(zone).replace(tzinfo=None)
        yield now, wall, [reached + (n + 1) * MINUTE for n in range((wall - reached) // MINUTE)]
        reached = max(reached, wall)


def by_the_clock(expression, clock):
    """The times that someone would name who looked at the wall clock every minute."""
    minutes, hours = (FIXED | PASSING)[expression]
    for now, wall, new in clock:
        for it in new if expression in FIXED else [wall]:
            if it.minute in minutes and it.hour in hours:
                yield now
                break


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("second", [None, 20])
def test_a_fixed_time_comes_once_and_a_wildcard_follows_the_time_that_passes(zone, change, second):
    change, zone = utc(change), ZoneInfo(zone)
    assert (change - MINUTE).astimezone(zone).utcoffset() != change.astimezone(zone).utcoffset()
    begin, end = change - 2 * DAY + MINUTE, change + 2 * DAY
    clock = list(readings(zone, begin, end))
    for expression in FIXED | PASSING:
        cron = Cron(f"{second or ''} {expression}", zone.key)
        times = [it + timedelta(seconds=second or 0) for it in by_the_clock(expression, clock)]
        assert list(takewhile(end.__gt__, cron.after(begin + MINUTE / 2))) == times, expression
        for now in (change + n * 10 * MINUTE + timedelta(seconds=1.5) for n in range(-15, 16)):
            assert next(cron.after(now)) == min(it for it in times if it > now), (expression, now)
            assert cron.latest(times[0], now) == max(it for it in times if it <= now), (expression, now)


def test_half_past_two_in_paris():
    cron = Cron("30 2 * * *", "Europe/Paris")
    assert list(islice(cron.after(utc("2026-03-28T12:00")), 2)) == [utc("2026-03-29T01:00"), utc("2026-03-30T00:30")]
    assert list(islice(cron.after(utc("2026-10-24T12:00")), 2)) == [utc("2026-10-25T00:30"), utc("2026-10-26T01:30")]


def test_the_latest_time_after_years_is_found_and_may_be_this_very_second():
    now = utc("2026-06-01T10:00:30")
    assert Cron("*/10 * * * * *", "UTC").latest(utc("2020-01-01T00:00"), now) == now


@pytest.mark.parametrize(
    "expression", ["", "* * * *", "* * * * * * *", "60 * * * *", "60 * * * * *", "*/0 * * * *", "0 0 30 2 *", "@daily"]
)
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(SourceError, match="cannot be read"):
        Cron(expression, "UTC")


@pytest.mark.parametrize(
    "zone", ["Paris", "Europe", "+02:00", "localtime", "right/UTC", "a\0", "a/" * 600 + "a"], ids=len
)
def test_only_a_named_time_zone_is_taken(zone):
    with pytest.raises(SourceError, match="no time zone"):
        Cron("* * * * *", zone)
