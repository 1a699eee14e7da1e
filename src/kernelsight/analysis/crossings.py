"""Counting lines, and the moments when paths cross them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelsight.analysis.paths import Paths, known_frames
from kernelsight.errors import InputError
from kernelsight.homography import project

_VELOCITY_STEPS = 3
_EDGE_STEPS = 2  # frames: a vehicle last seen this near the edge has left by it


@dataclass(frozen=True)
class Line:
    """A named stretch between two points, in frame 0's pixels."""

    name: str
    x1: float
    y1: float
    x2: float
    y2: float

    def __post_init__(self) -> None:
        if not self.name or not self.name.isprintable():
            raise InputError(f"A line is named {self.name!r}. Give it a printable name, such as north.")
        if not 0 < math.dist((self.x1, self.y1), (self.x2, self.y2)) < math.inf:
            raise InputError(f"The line {self.name!r} has no length. Give two different points, in pixels.")

    @classmethod
    def parse(cls, text: str) -> "Line":
        """From NAME:X1,Y1,X2,Y2. The name may hold colons and commas."""
        name, _, points = text.rpartition(":")
        try:
            x1, y1, x2, y2 = map(float, points.split(","))
        except ValueError:
            name = ""
        if not name.strip():
            raise InputError(f"The line {text!r} is not NAME:X1,Y1,X2,Y2. Write it as north:0,280,320,280.")
        return cls(name.strip(), x1, y1, x2, y2)

    @property
    def ends(self) -> np.ndarray:
        return np.array([[self.x1, self.y1], [self.x2, self.y2]], float)

    @property
    def axis(self) -> int:
        """The screen axis that runs most nearly across the line: 0 for x, 1 for y."""
        return int(abs(self.x2 - self.x1) >= abs(self.y2 - self.y1))

    @property
    def directions(self) -> tuple[str, str]:
        """Against the normal, and with it."""
        return ("up", "down") if self.axis else ("left", "right")

    @property
    def normal(self) -> np.ndarray:
        normal = np.array([self.y1 - self.y2, self.x2 - self.x1], float)
        return normal / np.hypot(*normal) * np.sign(normal[self.axis])

    def offset(self, points: np.ndarray) -> np.ndarray:
        """Signed distance from the endless line."""
        return (points - self.ends[0]) @ self.normal

    def spans(self, points: np.ndarray) -> np.ndarray:
        """Whether points on the endless line lie between the ends."""
        start, end = self.ends
        along = (points - start) @ (end - start)
        return (along >= 0) & (along <= (end - start) @ (end - start))


def find_crossings(paths: Paths, line: Line, transforms: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
    """One row a crossing: the nearest `row` of `paths`, a fractional `frame`, `x`, `y` and `forward`."""
    offset = line.offset(paths.centre)
    reach = paths.boxes.size @ np.abs(line.normal) / 2
    parts = [
        _unseen(paths, line, reach, transforms, sizes, leaving=False),
        _seen(paths, offset, reach),
        _unseen(paths, line, reach, transforms, sizes, leaving=True),
    ]
    found = pd.concat(parts, ignore_index=True).sort_values("row", kind="stable")
    track = paths.boxes.tracker_id[found["row"]]
    repeated = np.zeros(len(found), bool)
    repeated[1:] = (np.diff(track) == 0) & ~np.diff(found["forward"].to_numpy())
    return found[~repeated & line.spans(found[["x", "y"]].to_numpy())]


def _seen(paths: Paths, offset: np.ndarray, reach: np.ndarray) -> pd.DataFrame:
    """Crossings between two boxes. However often the centre crosses while the box stays on the line,
    that visit is one crossing, or none if the vehicle goes back the way it came."""
    beyond, clear = offset >= 0, np.abs(offset) > reach
    is_start = np.zeros(len(offset), bool)
    is_start[paths.starts] = True
    steps = np.flatnonzero(np.diff(beyond) & ~is_start[1:])
    marks = np.append(np.flatnonzero(clear | is_start), len(offset))
    visit, first, count = np.unique(np.searchsorted(marks, steps, "right"), True, return_counts=True)
    before, after = marks[visit - 1], marks[visit]
    arrived, departed = clear[before], ~np.append(is_start, True)[after]
    through = count % 2 == 1
    travelled = np.abs(offset[after - 1] - offset[before]) > reach[before]
    counted = (arrived != departed) | (through & (arrived | travelled))
    rows = steps[np.where(arrived, first, first + count - 1)[counted]]

    share = offset[rows] / (offset[rows] - offset[rows + 1])
    frame = paths.boxes.frame[rows] + share * (paths.boxes.frame[rows + 1] - paths.boxes.frame[rows])
    place = paths.centre[rows] + share[:, None] * (paths.centre[rows + 1] - paths.centre[rows])
    return _table(rows, frame, place, ~beyond[rows])


def _unseen(
    paths: Paths, line: Line, reach: np.ndarray, transforms: np.ndarray, sizes: np.ndarray, leaving: bool
) -> pd.DataFrame:
    """Crossings between the frame's edge and a track's first or last box, which no centre ever reaches."""
    long = paths.lengths > 1
    rows, others = (
        (paths.ends[long], paths.starts[long]) if leaving else (paths.starts[long], paths.ends[long])
    )
    outward = 1 if leaving else -1
    inner = rows - outward * np.minimum(paths.lengths[long] - 1, _VELOCITY_STEPS)
    frame, centre = paths.boxes.frame[rows], paths.centre[rows]
    elapsed = np.maximum(np.abs(frame - paths.boxes.frame[inner]), 1)
    velocity = (centre - paths.centre[inner]) / elapsed[:, None]
    offset, closing = line.offset(centre), velocity @ line.normal
    towards = np.where(offset >= 0, -1, 1)
    watched = np.pad(known_frames(transforms), 1)[frame + outward + 1]
    travelled = (offset - line.offset(paths.centre[others])) * towards > reach[rows]
    keep = watched & travelled & (closing * towards > 0)
    rows, frame, centre, velocity = rows[keep], frame[keep], centre[keep], velocity[keep]
    offset, closing = offset[keep], closing[keep]

    wait, longest = -offset / closing, _EDGE_STEPS + 2 * reach[rows] / np.abs(closing)
    place, farthest = centre + wait[:, None] * velocity, centre + longest[:, None] * velocity
    to_own = np.linalg.pinv(np.where(np.isnan(transforms[frame]), np.eye(3), transforms[frame]))
    keep = (wait <= longest) & _leaves(
        project(to_own, place), project(to_own, farthest), sizes[frame], line.axis
    )
    moment = frame + outward * np.minimum(wait, 1)
    return _table(rows[keep], moment[keep], place[keep], (closing * outward > 0)[keep])


def _leaves(start: np.ndarray, end: np.ndarray, sizes: np.ndarray, axis: int) -> np.ndarray:
    """Whether each step starts in the frame, and leaves it by one of the two edges across `axis`."""
    inside = end.clip(0, sizes)
    with np.errstate(all="ignore"):
        share = np.where(inside != end, (inside - start) / (end - start), np.inf)
    return (start.clip(0, sizes) == start).all(1) & (share[:, axis] < share[:, 1 - axis])


def _table(rows: np.ndarray, frame: np.ndarray, place: np.ndarray, forward: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"row": rows, "frame": frame, "x": place[:, 0], "y": place[:, 1], "forward": forward})
