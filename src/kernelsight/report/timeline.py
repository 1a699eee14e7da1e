"""A run's time as the report shows it: on the clock, as time elapsed, or in frames."""

import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import numpy as np

from kernelsight.analysis.intervals import DAY, Intervals, parse_start
from kernelsight.report.charts import round_step

_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, DAY)
_EVENTS_A_BAR, _FEWEST_BARS, _MOST_BARS = 10, 15, 100


@dataclass(frozen=True)
class Timeline:
    """`moments` has each frame's time in seconds or, if the run is not `timed`, its number."""

    moments: np.ndarray
    timed: bool
    start: datetime | None

    @classmethod
    def of(cls, times: np.ndarray, start_time: str | None) -> "Timeline":
        frames, known = np.arange(max(len(times), 1)), np.flatnonzero(np.isfinite(times))
        if not len(known):
            return cls(frames, False, None)
        start = parse_start(start_time) if start_time else None
        if isinstance(start, time):
            start = datetime.combine(date(2000, 1, 1), start)
        return cls(np.maximum.accumulate(np.interp(frames, known, times[known])), True, start)

    @property
    def duration(self) -> float:
        """To the end of the last frame."""
        return float(np.ptp(self.moments)) * len(self.moments) / max(len(self.moments) - 1, 1)

    @property
    def axis(self) -> str:
        return "Time of day" if self.start else "Time into the recording" if self.timed else "Frame"

    def at(self, frames: np.ndarray) -> np.ndarray:
        return np.interp(frames, np.arange(len(self.moments)), self.moments)

    def split(self, length: float) -> Intervals:
        return Intervals(length, self.moments[0], self.moments[-1], self.start)

    def split_for(self, events: int) -> Intervals:
        """Round intervals that suit a chart of so many events."""
        least = max(self.duration / np.clip(events / _EVENTS_A_BAR, _FEWEST_BARS, _MOST_BARS), 1)
        if not self.timed:
            return self.split(round_step(least))
        return self.split(next((step for step in _STEPS if step >= least), math.ceil(least / DAY) * DAY))

    def name(self, moment: float, step: float = 1) -> str:
        """As exact as intervals of length `step` need."""
        if not self.timed:
            return f"{moment:,.0f}"
        if self.start:
            clock = self.start + timedelta(seconds=round(moment - self.moments[0], 3))
            day = "%d %b " if self.duration > DAY else ""
            return clock.strftime(day + ("%H:%M:%S" if step % 60 else "%H:%M"))
        if step % 1:
            return f"{moment:g} s"
        minutes, seconds = divmod(int(round(moment, 3)), 60)
        hours = f"{minutes // 60}:{minutes % 60:02}" if self.moments[-1] >= 3600 else minutes
        return f"{hours}:{seconds:02}"

    def names(self, intervals: Intervals) -> list[str]:
        """Of the edges."""
        return [self.name(edge, intervals.length) for edge in intervals.edges.tolist()]

    def length(self, length: float) -> str:
        """Such as "1 h 30 min"."""
        if not self.timed:
            return "1 frame" if length <= 1 else f"{length:,.0f} frames"
        if length < 60:
            return f"{length:.3g} s"
        minutes, seconds = divmod(round(length), 60)
        parts = {"h": minutes // 60, "min": minutes % 60, "s": seconds if minutes < 60 else 0}
        return " ".join(f"{number} {unit}" for unit, number in parts.items() if number)
