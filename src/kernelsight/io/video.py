"""A video file as the frames of a recording."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from threading import Lock

import av
import numpy as np
from av.container import InputContainer

from kernelsight.errors import InputError
from kernelsight.frame import Frame, Window, crop
from kernelsight.io.intensity import IntensityScale

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".h264", ".h265"),
)


class Video:
    """Decodes in order on each pass. Damage shows as a frame whose `read` raises `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path, self.paths = path, [path]
        with self._open() as container:
            stream = container.streams.video[0]
            self.frame_count = stream.frames or None
            self.fps = float(stream.guessed_rate or stream.average_rate or 25)

    def __iter__(self) -> Iterator[Frame]:
        start, time = None, -1 / self.fps
        for index, picture in enumerate(self._decode()):
            name = f"{self.path}, frame {index}"
            if isinstance(picture, str):
                place = f"frame {index}, after {max(time, 0):.1f} s"
                message = f"{self.path} {picture} at {place}. Copy or export the video again."
                yield Frame(index, None, name, partial(_refuse, message), bookmark=index)
                continue
            # A raw stream has no timestamps, and those of joined files start over.
            expected = time + 1 / self.fps
            if picture.pts is None:
                time = expected
            else:
                if start is None or picture.time - start < time - 1:
                    start = picture.time - expected
                time = picture.time - start
            yield Frame(index, time, name, partial(self._load, picture, Lock()), bookmark=index)

    def after(self, bookmark: int) -> Iterator[Frame]:
        return islice(self, bookmark + 1, None)

    def _open(self) -> InputContainer:
        try:
            # An absolute path, since FFmpeg takes the "cam1" of "cam1:noon.mp4" for a protocol.
            container = av.open(str(self.path.absolute()), metadata_errors="replace")
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} cannot be opened as a video ({error.strerror}). Give a video, an image or a "
                "folder of frames. If the file is cut, copy or export it again."
            ) from error
        if not container.streams.video or container.format.name == "tty":  # FFmpeg can play text files
            container.close()
            raise InputError(f"{self.path} holds no video. Give a video, an image or a folder of frames.")
        return container

    def _decode(self) -> Iterator[av.VideoFrame | str]:
        """Pictures, and in the place of those that are lost, what went wrong."""
        with self._open() as container:
            stream = container.streams.video[0]
            declared = (container.duration or 0) / av.time_base
            if container.format.name == "avi":  # FFmpeg shortens the duration of a cut AVI to fit
                declared = float(stream.frames * (stream.time_base or 0))
            reached, pictures, stopped = 0.0, 0, False
            try:
                # Sound may outlast the pictures, and the declared duration covers both.
                for packet in container.demux():
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is not None and packet.time_base:
                        reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
                    if packet.stream.index != stream.index:
                        continue
                    try:
                        for picture in stream.decode(packet):
                            pictures += 1
                            yield "is damaged" if picture.is_corrupt else picture
                    except av.FFmpegError:
                        yield "is damaged"
            except av.FFmpegError:
                stopped = True
            if stopped or not pictures or reached < declared - 2 / self.fps:
                yield f"should last {declared:.1f} s, but is cut" if declared else "is cut"

    def _load(self, picture: av.VideoFrame, lock: Lock, window: Window | None, grey: bool) -> np.ndarray:
        with lock:  # a picture has one converter, which threads cannot share
            if _is_deep_grey(picture):
                pixels = self._scale.apply(picture.to_ndarray(format="gray16le"))
            else:
                pixels = picture.to_ndarray(format="gray" if grey else "rgb24")
            quarter_turns = round(picture.rotation / 90)
        return crop(np.rot90(pixels, quarter_turns), window)

    @cached_property
    def _scale(self) -> IntensityScale:
        first = next(picture for picture in self._decode() if not isinstance(picture, str))
        return IntensityScale.fit([first.to_ndarray(format="gray16le")])


def _is_deep_grey(picture: av.VideoFrame) -> bool:
    """Whether these are raw sensor values, which may fill only a sliver of their range."""
    return picture.format.name.startswith("gray") and picture.format.components[0].bits > 8


def _refuse(message: str, window: Window | None, grey: bool) -> np.ndarray:
    raise InputError(message)
