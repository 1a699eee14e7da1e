"""A video of the frames with their detections drawn in."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import ArrayLike

from kernelsight.detections import UNKNOWN, Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.homography import project
from kernelsight.io.atomic import replacing

_MAX_SIDE = 3840  # browsers refuse much larger video
_MOVING_COLOUR, _STANDING_COLOUR, _LINE_COLOUR = (255, 214, 10), (90, 200, 250), (255, 110, 200)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_H264_OPTIONS = {"crf": "20", "preset": "veryfast", "colorspace": "smpte170m"}
# Or the bytes depend on the number of cores and, with AVX-512, differ from one run to the next.
_H264_OPTIONS |= {"threads": "4", "x264-params": "cpu-independent=1"}
_TICK = Fraction(1, 90000)
_TRAIL_SECONDS, _LEAST_TRAIL_FRAMES = 1.0, 4


def write_annotated_video(
    path: str | Path,
    frames: Iterable[Frame],
    detections: Detections,
    fps: float,
    caption: str | None = None,
    *,
    lines: Mapping[str, ArrayLike] | None = None,
    transforms: np.ndarray | None = None,
) -> None:
    """Write an H.264 MP4 that browsers play, with each box's class, track id and trail.

    Standing vehicles are blue and others yellow. An unreadable frame is left out with an `InputWarning`.

    Parameters
    ----------
    fps : for the frames that have no time of their own.
    lines : the ends of each named counting line, in frame 0's pixels.
    transforms : (frames, 3, 3) homographies to frame 0, which keep lines and trails on the ground.
    """
    trail_frames = max(round(_TRAIL_SECONDS * fps), _LEAST_TRAIL_FRAMES)
    painter = _Painter(detections, trail_frames, lines or {}, transforms, caption)
    pictures = ((frame, painter.paint(pixels, zoom, frame.index)) for frame, pixels, zoom in _reduced(frames))
    if (first := next(pictures, None)) is None:
        raise InputError(f"There is no readable frame to write to {path}. Check the input.")
    with (
        replacing(Path(path)) as draft,
        av.open(str(draft.absolute()), "w", format="mp4", options={"movflags": "+faststart"}) as container,
    ):
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1001), _H264_OPTIONS)
        stream.height, stream.width = first[1].shape[:2]
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _TICK
        tick = -1
        for frame, picture in chain([first], pictures):
            time = frame.index / fps if frame.time is None else frame.time
            tick = max(round(time / _TICK), tick + 1)
            encoded = av.VideoFrame.from_ndarray(picture, format="rgb24")
            encoded.pts, encoded.time_base = tick, _TICK
            container.mux(stream.encode(encoded))
        container.mux(stream.encode())


def _reduced(frames: Iterable[Frame]) -> Iterator[tuple[Frame, np.ndarray, float]]:
    """Each readable frame with pixels that fit a video, and their zoom."""
    for frame in frames:
        try:
            pixels = frame.reduced(_MAX_SIDE)
            zoom = _MAX_SIDE / max(frame.header().size) if max(pixels.shape) == _MAX_SIDE else 1.0
        except InputError as error:
            warnings.warn(str(error), InputWarning, stacklevel=2)
        else:
            yield frame, pixels, zoom


class _Painter:
    def __init__(
        self,
        detections: Detections,
        trail_frames: int,
        lines: Mapping[str, ArrayLike],
        transforms: np.ndarray | None,
        caption: str | None,
    ) -> None:
        self.boxes = detections[np.argsort(detections.frame, kind="stable")]
        self.trail_frames, self.transforms, self.caption = trail_frames, transforms, caption
        self.lines = {name: np.asarray(ends, float).reshape(-1, 2) for name, ends in lines.items()}

    def paint(self, pixels: np.ndarray, zoom: float, index: int) -> np.ndarray:
        # yuv420p needs even sides. This also copies the pixels, which may be the caller's.
        height, width = pixels.shape[:2]
        picture = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        stroke = max(1, round(max(height, width) / 1200))
        from_ground = np.diag([zoom, zoom, 1]) @ np.linalg.inv(self._to_ground(np.array([index]))[0])

        for name, ends in self.lines.items():
            points = _whole(project(from_ground, ends))
            if cv2.clipLine((0, 0, width, height), points[0].tolist(), points[-1].tolist())[0]:
                cv2.polylines(picture, [points], False, _LINE_COLOUR, stroke + 1, cv2.LINE_AA)
                _draw_tag(picture, name, points[0].tolist(), 0.45 * stroke, _LINE_COLOUR)

        recent = self.boxes[slice(*np.searchsorted(self.boxes.frame, [index - self.trail_frames, index + 1]))]
        centres = _whole(project(from_ground @ self._to_ground(recent.frame), recent.centre))
        for row in np.flatnonzero(recent.frame == index):
            left, top, right, bottom = _whole(recent.xyxy[row] * zoom).tolist()
            colour = _STANDING_COLOUR if recent.moving[row] == 0 else _MOVING_COLOUR
            text, track = recent.class_names[recent.class_id[row]], recent.tracker_id[row]
            if track != UNKNOWN:
                text = f"{text} {track}"
                cv2.polylines(
                    picture, [centres[recent.tracker_id == track]], False, colour, stroke, cv2.LINE_AA
                )
            cv2.rectangle(picture, (left, top), (right, bottom), colour, stroke + 1)
            _draw_tag(picture, text, (left - 1, top), 0.36 * stroke, colour)
        if self.caption:
            _draw_tag(picture, self.caption, (0, height), 0.55 * stroke, (255, 255, 255))
        return picture

    def _to_ground(self, frames: np.ndarray) -> np.ndarray:
        """Where a transform is unknown, the camera is taken to be where it was in frame 0."""
        if self.transforms is None:
            return np.tile(np.eye(3), (len(frames), 1, 1))
        return np.where(np.isnan(self.transforms[frames]), np.eye(3), self.transforms[frames])


def _whole(points: np.ndarray) -> np.ndarray:
    return np.rint(points.clip(-1e6, 1e6)).astype(np.int32)


def _draw_tag(picture: np.ndarray, text: str, corner: tuple[int, int], scale: float, colour: tuple) -> None:
    """Black text on a coloured plate, whose bottom-left `corner` is moved into the picture if need be."""
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 4, height + descent + 2
    left = max(0, min(corner[0], picture.shape[1] - width))
    bottom = max(height, min(corner[1], picture.shape[0]))
    cv2.rectangle(picture, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
    cv2.putText(picture, text, (left + 2, bottom - descent - 1), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
