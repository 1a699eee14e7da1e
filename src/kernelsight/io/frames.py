"""Videos, folders of frames and single images, played as one recording."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted, ns

from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.images import IMAGE_SUFFIXES, ImageSequence
from kernelsight.io.video import VIDEO_SUFFIXES, Video

_FEWEST_FRAMES_BESIDE_VIDEO = 10


class _Place(NamedTuple):
    """Where playing goes on: `start` and `end` are the times that the source has spanned so far."""

    next_index: int = 0
    source: int = 0
    start: float | None = 0.0
    end: float | None = 0.0
    within: Any = None


@dataclass(frozen=True)
class Recording:
    """Lazy frames that can be played any number of times. `read_frames` makes one."""

    inputs: tuple[str, ...]
    sources: Sequence[ImageSequence | Video]
    given_fps: float | None

    @property
    def frame_count(self) -> int | None:
        """The number of frames that the files declare, or None if one of them does not say."""
        counts = [source.frame_count for source in self.sources]
        return None if None in counts else sum(filter(None, counts))

    @property
    def fps(self) -> float | None:
        """The nominal frame rate, or None for images without one."""
        return self.given_fps or self.sources[0].fps

    @property
    def live(self) -> bool:
        """Whether this is a stream that has no end, and plays from the present on each pass."""
        return False

    @property
    def files(self) -> list[Path]:
        """All the files that it plays."""
        return [path for source in self.sources for path in source.paths]

    def __iter__(self) -> Iterator[Frame]:
        return self._play(_Place())

    def after(self, bookmark: Any, next_index: int | None = None) -> Iterator[Frame]:
        """The frames that follow the one with this `bookmark`, as a full pass gives them.

        A live stream goes on from the present, and numbers its frames from `next_index` if that is given.
        """
        if next_index is not None:
            raise ValueError("Only a live stream can go on at another index than the next.")
        return self._play(_Place(*bookmark))

    def stop(self) -> None:
        """End a live stream's iteration. Safe from a signal handler or another thread."""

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

    A missing path, an empty folder or a file that is no video raises `InputError` here. A frame that
    cannot be decoded raises it from its own `read`, and a cut video ends with such a frame.
    """
    if not inputs:
        raise InputError("There is no input. Give a video, an image or a folder of frames.")
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"The frame rate is {fps}. Give a number above 0, such as --fps 25.")
    files = [file for path in inputs for file in _files_of(Path(path))]
    sources: list[ImageSequence | Video] = []
    for are_images, group in groupby(files, _is_image):
        paths = list(group)
        sources += [ImageSequence(paths)] if are_images else map(Video, paths)
    return Recording(tuple(map(str, inputs)), sources, fps)


def list_folder(folder: Path) -> list[Path]:
    """What a folder holds, but for hidden files, in natural order (2 before 10)."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check the path.") from error
    return natsorted(paths, key=lambda path: path.stem, alg=ns.IGNORECASE)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _files_of(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a video, an image or a folder of frames.")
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
        return images
    if len(videos) > 1:
        raise InputError(
            f"{path} holds {len(videos)} videos. Name the one that you want, such as {videos[0]}, "
            "or name several in playing order."
        )
    if not videos:
        fix = f"one of its folders, such as {folders[0]}" if folders else "a folder that does"
        raise InputError(f"{path} holds no video and no frames ({' '.join(IMAGE_SUFFIXES)}). Give {fix}.")
    return videos
