"""A live stream as frames: always the newest, for as long as they are wanted."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Condition, Event, Thread, current_thread
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io import decoding
from kernelsight.io.decoding import (
    decode,
    fit_scale,
    frame_rate,
    is_deep_grey,
    lost_frame,
    open_video,
    picture_frame,
)
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.urls import Url
from kernelsight.io.video import Video

# All in seconds.
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0
_STOP_POLL = 0.05
_CLOCK_JUMP = 2.0
_LEAST_STEP = 0.001  # what frames.csv can tell apart
_TRIAL, _LONGEST_BACKLOG = 1.0, 60.0

_CATCH_UP_SPEED = 1.25
_UNSTAMPED = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg makes up their timestamps
_QUICK_START = {"analyzeduration": "500000", "fpsprobesize": "0", "live_start_index": "-1"}


def open_url(text: str) -> "Video | Stream":
    """A `Video` if the server offers a file with an end, or else a `Stream`."""
    url = Url.parse(text)
    began = time.monotonic()
    with open_video(url, _QUICK_START) as container:
        if not _has_end(container, began):
            return Stream(url, frame_rate(container), in_segments=container.format.name == "hls")
        if "mp4" in container.format.name and not _gives_picture(container):
            # Its index comes last and the server cannot seek, so FFmpeg must keep a temporary copy.
            url = replace(url, target=f"cache:{url.target}")
    return Video(url)


class _Arrival(NamedTuple):
    """A picture, or why there is none, and its time in seconds since 1970."""

    moment: float
    content: av.VideoFrame | str


class Stream:
    """Each pass connects anew. An outage shows as frames whose `read` raises `InputError`."""

    frame_count = None
    paths = ()

    def __init__(self, source: Url, fps: float, in_segments: bool) -> None:
        self.source, self.fps = source, fps
        self.stopped = False  # no Event, whose lock a signal handler might find taken
        self._timeout = decoding.TIMEOUT * (3 if in_segments else 1)
        self._scale: IntensityScale | None = None

    def play(
        self, most_fps: float | None, bookmark: Any = None, next_index: int | None = None
    ) -> Iterator[Frame]:
        index, origin, last = bookmark or (0, None, -math.inf)
        index = index if next_index is None else next_index
        reader = _Reader(self.source, self._timeout, most_fps)
        if bookmark:
            reader.put(_Arrival(time.time(), f"{self.source} was not watched while the run was stopped."))
        reader.start()
        try:
            while not self.stopped:
                if not (arrival := reader.take()):
                    continue
                origin = arrival.moment if origin is None else origin
                last = max(arrival.moment - origin, last + _LEAST_STEP)
                yield self._frame(arrival.content, index, last, [index + 1, origin, last])
                index += 1
        finally:
            reader.closed.set()
            if reader is not current_thread():  # which the garbage collector may run on
                reader.join(0.5)  # time to hang up, as some cameras allow few connections

    def _frame(self, content: av.VideoFrame | str, index: int, seconds: float, bookmark: Any) -> Frame:
        name = f"{self.source}, frame {index}"
        if isinstance(content, str):
            return lost_frame(f"No picture at {seconds:.1f} s: {content}", index, seconds, name, bookmark)
        if self._scale is None and is_deep_grey(content):
            self._scale = fit_scale(content)
        return picture_frame(content, index, seconds, name, partial(getattr, self, "_scale"), bookmark)


class _Reader(Thread):
    """Decodes all that comes, connects again when it must, and holds one picture and one problem."""

    def __init__(self, source: Url, timeout: float, most_fps: float | None) -> None:
        super().__init__(name="kernelsight stream", daemon=True)
        self.source, self.timeout, self.most_fps = source, timeout, most_fps
        self.closed = Event()
        self._changed = Condition()
        self._held: dict[type, _Arrival] = {}
        self._failure: Exception | None = None
        self._wait = _FIRST_WAIT

    def put(self, arrival: _Arrival) -> None:
        kind = type(arrival.content)
        with self._changed:
            if kind is not str:  # the newest picture matters, but the earliest problem
                self._held.pop(kind, None)
            self._held.setdefault(kind, arrival)
            self._changed.notify()

    def take(self) -> _Arrival | None:
        """What is held, in order of arrival, or None after a short wait."""
        with self._changed:
            if self._changed.wait_for(lambda: self._held, _STOP_POLL):
                return self._held.pop(next(iter(self._held)))
        if self._failure:
            raise self._failure
        return None

    def run(self) -> None:
        try:
            while not self.closed.is_set():
                problem = self._watch()
                self.put(_Arrival(time.time(), f"{problem} Trying again."))
                self.closed.wait(self._wait)
                self._wait = min(2 * self._wait, _LONGEST_WAIT)
        except Exception as error:  # or the pass would wait for ever
            self._failure = error

    def _watch(self) -> str:
        """Pass on the pictures of one connection, and say why it ended."""
        clock = _Clock()
        try:
            with open_video(self.source, _QUICK_START, self.timeout) as container:
                return f"{self.source} {self._relay(container, clock)}."
        except InputError as error:
            return str(error)
        except av.ExitError:
            return f"{self.source} has stalled."
        except av.FFmpegError as error:
            return f"{self.source} broke off ({error.strerror})."

    def _relay(self, container: InputContainer, clock: "_Clock") -> str:
        stream = container.streams.video[0]
        stamped = container.format.name not in _UNSTAMPED
        seen, slot, heard = False, None, clock.now()
        for packet in container.demux():
            # Sound alone is no sign of life. The first key frame may be long in coming.
            if self.closed.is_set() or clock.now() - heard > 3 * self.timeout:
                return "sends no pictures"
            if packet.stream.index != stream.index:
                continue
            if stamped and packet.pts is not None and packet.time_base:
                clock.anchor(float(packet.pts * packet.time_base))
            for picture in decode(packet):
                if picture is None:
                    if seen:  # a connection may begin between key frames
                        self.put(_Arrival(clock.moment, f"{self.source} sent a damaged one."))
                    continue
                self.closed.wait(clock.advance(picture.time if stamped else None))
                if clock.now() - clock.moment > 2 * self.timeout:
                    return "fell behind"
                seen, heard, self._wait = True, clock.now(), _FIRST_WAIT
                previous, slot = slot, self.most_fps and math.floor(clock.moment * self.most_fps)
                if slot is None or slot != previous:
                    self.put(_Arrival(clock.moment, picture))
        return "broke off"


class _Clock:
    """When the pictures of one connection were taken, in seconds since 1970.

    The camera's timestamps give the steps between them. Where those are missing or jump, arrival does.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self.moment = self._arrived = self._due = self.now()
        self._stamp: float | None = None
        self._anchored = False

    def now(self) -> float:
        return time.monotonic() + self._offset

    def anchor(self, stamp: float) -> None:
        """The first packet dates from when the connection was made."""
        if not self._anchored:
            self._stamp, self._anchored = stamp - _LEAST_STEP, True

    def advance(self, stamp: float | None) -> float:
        """Date the next picture, and return how long to hold it back, lest a burst be skipped whole."""
        now = self.now()
        waited = now - self._arrived
        step = math.nan if stamp is None or self._stamp is None else stamp - self._stamp
        if 0 < step < waited + _CLOCK_JUMP:
            self.moment += step
            self._due = max(self._due + step / _CATCH_UP_SPEED, now)
        else:
            self.moment += waited
        self._stamp, self._arrived = stamp, now
        return max(self._due - now, 0)


def _has_end(container: InputContainer, began: float) -> bool:
    kind = container.format.name
    if kind in ("rtsp", "hls"):
        return bool(container.duration)
    if kind == "mpjpeg":
        return False
    if (container.size or 0) > 0:
        return True
    # A live MP4 declares the duration of its first fragment.
    if container.duration and ("mp4" not in kind or container.streams.video[0].frames):
        return True
    return kind not in _UNSTAMPED and _comes_at_once(container, began)


def _comes_at_once(container: InputContainer, began: float) -> bool:
    """Whether footage of undeclared length arrives much faster than a camera could make it."""
    first, span, deadline = None, 0.0, time.monotonic() + _TRIAL
    with suppress(av.FFmpegError):
        for packet in container.demux(video=0):
            if packet.pts is not None and packet.time_base:
                first = packet.pts if first is None else first
                span = float((packet.pts - first) * packet.time_base)
            if span > _LONGEST_BACKLOG or time.monotonic() > deadline:
                return span > _LONGEST_BACKLOG
    return span > 3 * (time.monotonic() - began)


def _gives_picture(container: InputContainer) -> bool:
    with suppress(av.FFmpegError):
        return any(any(decode(packet)) for packet in container.demux(video=0))
    return False
