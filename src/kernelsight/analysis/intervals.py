"""Counting intervals, aligned to the clock."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import numpy as np

from kernelsight.errors import InputError

DAY = 86400
_UNITS = (
    dict.fromkeys(("s", "sec", "second", "seconds"), 1)
    | dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60)
    | dict.fromkeys(("h", "hr", "hour", "hours"), 3600)
    | dict.fromkeys(("d", "day", "days"), DAY)
)
_MOST_INTERVALS = 100_000


def parse_interval(interval: str | float) -> float:
    """Seconds, from a number of them or from text such as 15m."""
    seconds = 0.0 if isinstance(interval, str) else float(interval)
    if isinstance(interval, str) and (
        match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z]+)\s*", interval.lower())
    ):
        seconds = round(float(match[1]) * _UNITS.get(match[2], 0), 3)
    if not 0.001 <= seconds <= 366 * DAY:
        raise InputError(
            f"The interval is {interval!r}. Give a length with its unit, such as 30s, 15m or 1h."
        )
    return seconds


def parse_start(start: str | datetime | time) -> datetime | time:
    if not isinstance(start, str):
        return start
    text = re.sub(r"(^|[ T])(\d:)", r"\g<1>0\2", start.strip(), count=1)
    if ":" in text:
        for kind in datetime, time:
            with suppress(ValueError):
                return kind.fromisoformat(text)
    raise InputError(
        f'The start time is {start!r}. Write it as "2026-05-04 07:30", or as 07:30:00, on the 24-hour clock.'
    )


@dataclass(frozen=True)
class Intervals:
    """Equal intervals that cover the times from `first` to `last`, in a run's seconds.

    With `start`, the clock time at `first`, they are counted from midnight; otherwise from 0.
    """

    length: float
    first: float
    last: float
    start: datetime | time | None = None

    def __post_init__(self) -> None:
        if (self.last - self.first) / self.length > _MOST_INTERVALS:
            raise InputError(f"That makes over {_MOST_INTERVALS} intervals. Give a longer --interval.")
        if isinstance(self.start, time) and (len(self.edges) - 1) * self.length > DAY:
            raise InputError('The intervals span over a day. Add a date: --start-time "2026-05-04 07:30".')

    @property
    def edges(self) -> np.ndarray:
        first, last = self._number(np.array([self.first, self.last]))
        return np.arange(first, last + 2) * self.length - self._shift

    def index(self, times: np.ndarray) -> np.ndarray:
        return self._number(times) - self._number(np.array(self.first))

    def name(self, times: np.ndarray) -> list[str]:
        """Times as they are written: on the clock, or else in seconds."""
        if self.start is None:
            return [f"{each:.3f}".rstrip("0").rstrip(".") for each in times]
        precision = "seconds" if self.length % 1 == 0 else "milliseconds"
        moments = [self._clock + timedelta(seconds=round(each - self.first, 3)) for each in times.tolist()]
        if isinstance(self.start, time):
            return [moment.time().isoformat(precision) for moment in moments]
        return [moment.isoformat(" ", precision) for moment in moments]

    @property
    def _clock(self) -> datetime:
        if isinstance(self.start, datetime):
            return self.start
        return datetime.combine(date(2000, 1, 1), self.start or time())

    @property
    def _shift(self) -> float:
        """From a run's seconds to seconds since midnight."""
        if self.start is None:
            return 0
        midnight = self._clock.replace(hour=0, minute=0, second=0, microsecond=0)
        return (self._clock - midnight).total_seconds() - self.first

    def _number(self, times: np.ndarray) -> np.ndarray:
        return np.floor(np.round((times + self._shift) / self.length, 9)).astype(int)
