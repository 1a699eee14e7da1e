"""A video file, on disk or on a server, as the frames of a recording."""

import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.decoding import (
    MOST_PIXELS,
    decode,
    fit_scale,
    frame_rate,
    lost_frame,
    open_video,
    picture_frame,
)
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.urls import Url

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".h264", ".h265"),
)
MOST_FRAMES = 10**8

_RUN_UP_PACKETS = 50
_MOST_REORDERED = 8  # pictures that are shown before one that they depend on
_SUSPECTS = 4  # packets: parsing and reordering put a loss a little after its sign
_MOST_MATROSKA_OVERHEAD = 512  # bytes between two packets
_RESTART_SECONDS = 0.5
_UNKNOWN_AVI_LENGTH = 2**30  # what FFmpeg declares when it writes to a pipe
_BYTE_STREAMS = ("mpegts", "mpeg", "h264", "hevc")  # no header; timestamps may start over, or be missing
_TS_PACKET_BYTES = (188, 192, 204)
# A server may hang up on a slow reader, or be unable to seek.
_SERVER_OPTIONS = {"reconnect": "1", "reconnect_delay_max": "4", "read_ahead_limit": "-1"}


@dataclass
class _Tally:
    """All that a pass remembers, but for the decoder's own state.

    Attributes
    ----------
    index : of the next frame.
    time : of the last picture, or None before the first.
    start : the timestamp of time 0.
    reached : the latest timestamp of any packet. Sound may outlast the pictures.
    dts : of the last video packet, in seconds.
    started_over : whether the packets' timestamps went back, and the pictures' are about to.
    position : the byte at which the last packet ended.
    suspects : how many of the next packets may follow a loss.
    """

    index: int = 0
    time: float | None = None
    start: float | None = None
    reached: float = 0.0
    dts: float | None = None
    started_over: bool = False
    position: int = 0
    suspects: int = 0


class _Landmark(NamedTuple):
    """A key frame from which a pass can be taken up, after a run-up from an earlier one.

    Attributes
    ----------
    run_up : position, size, pts and dts of the packet that begins the run-up.
    packets : the length of the run-up.
    proof : the fingerprint of its last picture, which shows that the decoder is as it was.
    tally : the pass at the end of the run-up.
    """

    run_up: list[Any]
    packets: int
    proof: list[Any]
    tally: list[Any]


class Video:
    """Decodes in order on each pass. Damage shows as a frame whose `read` raises `InputError`."""

    def __init__(self, source: Path | Url) -> None:
        self.source = source
        self.paths = [source] if isinstance(source, Path) else []
        with self._open() as container:
            count = container.streams.video[0].frames
            self.frame_count = None if count in (0, _UNKNOWN_AVI_LENGTH) else count
            self.fps = frame_rate(container)
            # FFmpeg forgets a size that is over the limit. A byte stream may state its own much later.
            if not container.streams.video[0].width and container.format.name not in _BYTE_STREAMS:
                raise InputError(
                    f"{source} has frames of no size, or over the limit of {MOST_PIXELS:,} pixels for "
                    "video. Copy it again, or export its frames as images."
                )
        if count > MOST_FRAMES and self.frame_count:
            raise InputError(
                f"{source} declares {count:,} frames, over the limit of {MOST_FRAMES:,} for one video. "
                "Split it or, if that number is wrong, export it again."
            )

    def __iter__(self) -> Iterator[Frame]:
        with self._open() as container:
            yield from self._play(container, _demux(container), _Tally(), None)

    def after(self, bookmark: Any) -> Iterator[Frame]:
        """The frames that a full pass gives after the one with this bookmark."""
        index, landmark = bookmark
        frames = self._from_landmark(_Landmark(*landmark)) if landmark else iter(self)
        return (frame for frame in frames if frame.index > index)

    def _open(self) -> InputContainer:
        return open_video(self.source, _SERVER_OPTIONS)

    def _from_landmark(self, landmark: _Landmark) -> Iterator[Frame]:
        """Seek; failing that, pass over the packets undecoded; failing that, decode from the start."""
        for seek in True, False:
            with self._open() as container:
                if packets := _run_up(container, landmark, seek):
                    yield from self._until_mended(
                        self._play(container, packets, _Tally(*landmark.tally), landmark)
                    )
                    return
        yield from self

    def _until_mended(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """A decoder mends damage from its whole past, so only a full pass gives the pictures around it."""
        held: deque[Frame] = deque()
        damaged = False
        for frame in frames:
            held.append(frame)
            if damaged and frame.time is not None:
                yield from islice(self, held[0].index, None)
                return
            damaged = frame.time is None
            if len(held) > _MOST_REORDERED:
                yield held.popleft()
        yield from held

    def _play(
        self, container: InputContainer, packets: Iterator[av.Packet], tally: _Tally, mark: _Landmark | None
    ) -> Iterator[Frame]:
        stream = container.streams.video[0]
        by_dts = container.format.name == "avi"  # which has no pts: FFmpeg's guess is wrong for B-frames
        matroska = container.format.name.startswith("matroska")
        run_up, length, last, broken = None, 0, None, False
        for packet in packets:
            is_video = packet.stream.index == stream.index
            is_key = is_video and packet.is_keyframe and packet.pos is not None
            if is_key and (not run_up or length >= _RUN_UP_PACKETS):
                if run_up and last:
                    mark = _Landmark(run_up, length, _fingerprint(last), list(astuple(tally)))
                run_up, length, last = _identity(packet), 0, None
            if matroska:
                _note_skipped_bytes(packet, tally)
            if is_video:
                length += 1
                lost = [None] if self._follows_loss(packet, tally) else []
                for last in chain(lost, decode(packet)):
                    if last is None:
                        run_up = None  # what conceals damage may come from before the run-up
                        yield self._lost("is damaged", tally, mark)
                    else:
                        yield self._frame(last, last.dts if by_dts else last.pts, tally, mark)
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                end = float((stamp + (packet.duration or 0)) * packet.time_base)
                tally.reached = max(tally.reached, end)
            broken = not packet.size and packet.is_corrupt
        declared = self._declared_length(container)
        if broken or tally.time is None or tally.reached < declared - 2 / self.fps or _ends_midway(container):
            what = f"should last {declared:.1f} s, but is cut" if declared else "is cut"
            yield self._lost(what, tally, mark)

    def _follows_loss(self, packet: av.Packet, tally: _Tally) -> bool:
        """Whether time is missing just after bytes were. A variable rate or a join shows only one."""
        if packet.dts is None or not packet.time_base:
            return False
        before, tally.dts = tally.dts, float(packet.dts * packet.time_base)
        step = 0.0 if before is None else tally.dts - before
        tally.started_over |= step < -_RESTART_SECONDS
        lost = tally.suspects > 0 and step > 1.5 / self.fps
        tally.suspects = 0 if lost else _SUSPECTS if packet.is_corrupt else max(tally.suspects - 1, 0)
        return lost

    def _declared_length(self, container: InputContainer) -> float:
        if container.format.name == "avi":  # FFmpeg shortens the duration of a cut AVI to fit
            return float((self.frame_count or 0) * (container.streams.video[0].time_base or 0))
        if container.format.name in _BYTE_STREAMS:  # FFmpeg's is an estimate
            return 0.0
        return (container.duration or 0) / av.time_base

    def _frame(
        self, picture: av.VideoFrame, ticks: int | None, tally: _Tally, mark: _Landmark | None
    ) -> Frame:
        # A raw stream has no timestamps, and those of joined files start over.
        time = 0.0 if tally.time is None else tally.time + 1 / self.fps
        if ticks is not None and picture.time_base:
            stamp = float(ticks * picture.time_base)
            if tally.start is None or (tally.started_over and stamp - tally.start < (tally.time or 0.0)):
                tally.start, tally.started_over = stamp - time, False
            time = max(stamp - tally.start, tally.time or 0.0)
        index, tally.index, tally.time = tally.index, tally.index + 1, time
        name = f"{self.source}, frame {index}"
        return picture_frame(picture, index, time, name, lambda: self._scale, [index, mark and list(mark)])

    def _lost(self, what: str, tally: _Tally, mark: _Landmark | None) -> Frame:
        index, tally.index = tally.index, tally.index + 1
        place = f"frame {index}, after {tally.time or 0:.1f} s"
        message = f"{self.source} {what} at {place}. Copy or export the video again."
        return lost_frame(message, index, None, f"{self.source}, frame {index}", [index, mark and list(mark)])

    @cached_property
    def _scale(self) -> IntensityScale:
        with self._open() as container:
            pictures = chain.from_iterable(map(decode, container.demux(video=0)))
            return fit_scale(next(filter(None, pictures)))


def _demux(container: InputContainer) -> Iterator[av.Packet]:
    """All packets. After an error, an empty one that is marked corrupt draws out the last pictures."""
    try:
        yield from container.demux()
    except av.FFmpegError:
        end = av.Packet()
        end.stream = container.streams.video[0]
        end.time_base = end.stream.time_base or Fraction(1)
        end.is_corrupt = (container.size or 0) > 0  # a server that gives no length ends by hanging up
        yield end


def _note_skipped_bytes(packet: av.Packet, tally: _Tally) -> None:
    """FFmpeg passes over the damage in a Matroska file without a word."""
    if packet.pos is None:
        return
    if tally.position and packet.pos - tally.position > _MOST_MATROSKA_OVERHEAD:
        tally.suspects = _SUSPECTS
    tally.position = max(tally.position, packet.pos) + packet.size  # laced packets share a position


def _ends_midway(container: InputContainer) -> bool:
    """MPEG-TS declares no length, but comes in packets of one size."""
    size = max(container.size or 0, 0) if container.format.name == "mpegts" else 0
    return all(size % packet for packet in _TS_PACKET_BYTES)


def _identity(packet: av.Packet) -> list[Any]:
    return [packet.pos, packet.size, packet.pts, packet.dts]


def _fingerprint(picture: av.VideoFrame) -> list[Any]:
    return [picture.pts, picture.dts, zlib.crc32(picture.to_ndarray(format="gray").tobytes())]


def _run_up(container: InputContainer, landmark: _Landmark, seek: bool) -> Iterator[av.Packet] | None:
    """The packets from the landmark on, if the decoder could be brought to where it was."""
    stream = container.streams.video[0]
    position, size, pts, dts = landmark.run_up
    with suppress(av.FFmpegError):
        if seek and container.format.name in _BYTE_STREAMS:
            container.seek(position, unsupported_byte_offset=True)
        elif seek:
            container.seek((pts if dts is None else dts) or 0, stream=stream)
        packets = _demux(container)
        video = (packet for packet in packets if packet.stream.index == stream.index)
        first = next((packet for packet in video if packet.pos is not None and packet.pos >= position), None)
        if first is None or _identity(first)[:3] != [position, size, pts]:
            return None
        last = None
        for packet in chain([first], islice(video, landmark.packets - 1)):
            last = [last, *decode(packet)][-1]
        if last and _fingerprint(last) == list(landmark.proof):
            return packets
    return None
