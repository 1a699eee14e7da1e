"""Videos, folders of frames, single images or a live stream, played as one recording."""

import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted, ns

from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.io.images import IMAGE_SUFFIXES, ImageSequence
from kernelsight.io.stream import Stream, open_url
from kernelsight.io.urls import hide_secrets, is_url
from kernelsight.io.video import VIDEO_SUFFIXES, Video

_FEWEST_FRAMES_BESIDE_VIDEO = 10
_SHORTEST_SERIES = 3
_STRAY_WORDS = re.compile(r"(?<![a-z])(mask|preview|thumb|thumbnail|cover|poster|roi)(?![a-z])")


class _Place(NamedTuple):
    """Where playing goes on: `start` and `end` are the times that the source has spanned so far."""

    next_index: int = 0
    source: int = 0
    start: float | None = 0.0
    end: float | None = 0.0
    within: Any = None


@dataclass(frozen=True)
class Recording:
    """Lazy frames that can be played any number of times. `read_frames` makes one.

    Attributes
    ----------
    inputs : as given, but URLs without their secrets.
    stream : the live stream, which plays in place of `sources`.
    """

    inputs: tuple[str, ...]
    sources: Sequence[ImageSequence | Video]
    given_fps: float | None
    stream: Stream | None = None

    @property
    def live(self) -> bool:
        """Whether this is a stream that has no end, and plays from the present on each pass."""
        return self.stream is not None

    @property
    def frame_count(self) -> int | None:
        """The number of frames that the files declare, or None if one of them does not say."""
        counts = [source.frame_count for source in self.sources]
        return None if self.live or None in counts else sum(filter(None, counts))

    @property
    def fps(self) -> float | None:
        """The nominal frame rate, or None for images without one."""
        return self.given_fps or (self.stream or self.sources[0]).fps

    @property
    def files(self) -> list[Path]:
        """All the files that it plays."""
        return [path for source in self.sources for path in source.paths]

    def __iter__(self) -> Iterator[Frame]:
        return self.stream.play(self.given_fps) if self.stream else self._play(_Place())

    def after(self, bookmark: Any, next_index: int | None = None) -> Iterator[Frame]:
        """The frames that follow the one with this `bookmark`, as a full pass gives them.

        A live stream goes on from the present, and numbers its frames from `next_index` if that is given.
        The first of them stands for the gap, and its `read` raises.
        """
        if self.stream:
            return self.stream.play(self.given_fps, bookmark, next_index)
        if next_index is not None:
            raise ValueError("Only a live stream can go on at another index than the next.")
        return self._play(_Place(*bookmark))

    def stop(self) -> None:
        """End a live stream's passes, now and later. Safe from a signal handler or another thread."""
        if self.stream:
            self.stream.stopped = True

    def _play(self, place: _Place) -> Iterator[Frame]:
        index, first, start, end, within = place
        for number, source in enumerate(self.sources[first:], first):
            for frame, mark in _marked(source, within):
                time = None
                if self.given_fps:
                    time = index / self.given_fps
                elif start is not None and frame.time is not None and source.fps:
                    time = start + frame.time
                    end = time + 1 / source.fps
                bookmark = list(_Place(index + 1, number, start, end, mark))
                yield replace(frame, index=index, time=time, bookmark=bookmark)
                index += 1
            start = end = end if source.fps else None
            within = None


def _marked(source: ImageSequence | Video, after: Any) -> Iterator[tuple[Frame, Any]]:
    """A source's frames after a mark, if any, each with its own mark."""
    if isinstance(source, ImageSequence):
        frames = islice(source, 0 if after is None else after + 1, None)
        return ((frame, frame.index) for frame in frames)
    return ((frame, frame.bookmark) for frame in (source if after is None else source.after(after)))


def read_frames(*inputs: str | Path, fps: float | None = None) -> Recording:
    """Play videos, folders of frames and images, in the order given, as one recording.

    Times come from a video's timestamps; images have none. `fps` sets the times of all frames instead.

    An RTSP or HTTP URL may be a video or, as the only input, a live stream. That plays until it is
    stopped, skips the frames that are not taken in time, and gives at most `fps` frames a second.

    A missing path, an empty folder or a file that is no video raises `InputError` here. A frame that
    cannot be decoded raises it from its own `read`, and a cut video ends with such a frame.
    """
    if not inputs:
        raise InputError("There is no input. Give a video, an image or a folder of frames.")
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"The frame rate is {fps}. Give a number above 0, such as --fps 25.")
    names = tuple(hide_secrets(str(each)) if is_url(each) else str(each) for each in inputs)
    parts = [part for each in inputs for part in ([str(each)] if is_url(each) else _files_of(each))]
    sources: list[ImageSequence | Video] = []
    for are_images, group in groupby(parts, lambda part: isinstance(part, Path) and _is_image(part)):
        if are_images:
            sources.append(ImageSequence(list(map(Path, group))))
            continue
        for part in group:
            source = Video(part) if isinstance(part, Path) else open_url(part)
            if not isinstance(source, Stream):
                sources.append(source)
            elif len(inputs) > 1:
                raise InputError(
                    f"{source.source} is a live stream, which has no end. Give it as the only input."
                )
            else:
                return Recording(names, [], fps, source)
    return Recording(names, sources, fps)


def list_folder(folder: Path) -> list[Path]:
    """What a folder holds, but for hidden files, in natural order (2 before 10)."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check the path.") from error
    return natsorted(paths, key=lambda path: path.stem, alg=ns.IGNORECASE)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _without_strays(images: list[Path]) -> list[Path]:
    """Leave out a mask, a preview or the like, if all the rest are one numbered series."""
    patterns = [re.sub(r"\d+", "0", image.stem.lower()) for image in images]
    counts = Counter(patterns)
    numbered = [each for each in counts if "0" in each]
    series = [each for each in numbered if not _STRAY_WORDS.search(each)]
    if len(series) != 1 or counts[series[0]] < _SHORTEST_SERIES:
        return images
    # "shot" goes with "shot (2)".
    others = {each for each in counts if not series[0].startswith(each)}
    if sum(counts[each] for each in others if not _STRAY_WORDS.search(each)) > counts[series[0]] / 4:
        return images
    strays = [image.name for image, pattern in zip(images, patterns, strict=True) if pattern in others]
    if strays:
        listed = ", ".join(strays[:3]) + (f" and {len(strays) - 3} more" if strays[3:] else "")
        message = (
            f"Left out of {images[0].parent}, as not named like its frames: {listed}. "
            "To play every image, name the files instead of the folder."
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    return [image for image, pattern in zip(images, patterns, strict=True) if pattern not in others]


def _files_of(given: str | Path) -> list[Path]:
    path = Path(given)
    if not os.path.exists(path):  # noqa: PTH110, as Path.exists may raise, quoting a mistyped URL
        raise InputError(
            f"{hide_secrets(str(given))} does not exist. Give the path of a video, an image or a folder "
            "of frames, or a URL such as rtsp://camera/stream."
        )
    if not path.is_dir():
        return [path]
    entries = list_folder(path)
    folders = [entry for entry in entries if entry.is_dir()]
    images = [entry for entry in entries if _is_image(entry) and not entry.is_dir()]
    videos = [entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES and not entry.is_dir()]
    if 0 < len(videos) < len(images) < _FEWEST_FRAMES_BESIDE_VIDEO:
        raise InputError(
            f"{path} holds both video and {len(images)} images, which may be frames or snapshots. "
            f"Name the files that you want, such as {videos[0]}."
        )
    if len(images) > len(videos):  # up to one image a video is a thumbnail
        return _without_strays(images)
    if len(videos) > 1:
        raise InputError(
            f"{path} holds {len(videos)} videos. Name the one that you want, such as {videos[0]}, "
            "or name several in playing order."
        )
    if not videos:
        fix = f"one of its folders, such as {folders[0]}" if folders else "a folder that does"
        raise InputError(f"{path} holds no video and no frames ({' '.join(IMAGE_SUFFIXES)}). Give {fix}.")
    return videos
