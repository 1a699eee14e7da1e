"""A video of the frames with their detections drawn in."""

import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np

from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.io.atomic import replacing

_MAX_SIDE = 3840  # browsers refuse much larger video
_MOVING_COLOUR, _STANDING_COLOUR = (255, 214, 10), (90, 200, 250)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_H264_OPTIONS = {"crf": "20", "preset": "veryfast", "colorspace": "smpte170m"}


def write_annotated_video(
    path: str | Path, frames: Iterable[Frame], detections: Detections, fps: float, caption: str | None = None
) -> None:
    """Write an H.264 MP4 that browsers play, with every box of `detections` and its score.

    Standing vehicles are blue and others yellow. An unreadable frame is left out with an `InputWarning`.
    """
    pictures = _annotate(frames, detections, caption)
    if (first := next(pictures, None)) is None:
        raise InputError(f"There is no readable frame to write to {path}. Check the input.")
    with (
        replacing(Path(path)) as draft,
        av.open(str(draft.absolute()), "w", format="mp4", options={"movflags": "+faststart"}) as container,
    ):
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1001), _H264_OPTIONS)
        stream.height, stream.width = first.shape[:2]
        stream.pix_fmt = "yuv420p"
        for picture in chain([first], pictures):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


def _annotate(frames: Iterable[Frame], detections: Detections, caption: str | None) -> Iterator[np.ndarray]:
    detections = detections[np.argsort(detections.frame, kind="stable")]
    for frame in frames:
        try:
            pixels = frame.read()
        except InputError as error:
            warnings.warn(str(error), InputWarning, stacklevel=3)
            continue
        zoom = min(1.0, _MAX_SIDE / max(pixels.shape))
        if zoom < 1:
            pixels = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        # yuv420p needs even sides. This also copies the pixels, which may be the caller's.
        height, width = pixels.shape[:2]
        picture = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        stroke = max(1, round(max(height, width) / 1200))
        boxes = detections[slice(*np.searchsorted(detections.frame, [frame.index, frame.index + 1]))]
        corners = np.rint(boxes.xyxy * zoom).astype(int).tolist()
        for (left, top, right, bottom), score, moving in zip(
            corners, boxes.confidence, boxes.moving, strict=True
        ):
            colour = _STANDING_COLOUR if moving == 0 else _MOVING_COLOUR
            cv2.rectangle(picture, (left, top), (right, bottom), colour, stroke + 1)
            _draw_tag(picture, f"{score:.2f}", (left - 1, top), 0.36 * stroke, colour)
        if caption:
            _draw_tag(picture, caption, (0, height), 0.55 * stroke, (255, 255, 255))
        yield picture


def _draw_tag(picture: np.ndarray, text: str, corner: tuple[int, int], scale: float, colour: tuple) -> None:
    """Black text on a coloured plate, whose bottom-left `corner` is moved into the picture if need be."""
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 4, height + descent + 2
    left, bottom = max(0, min(corner[0], picture.shape[1] - width)), max(corner[1], height)
    cv2.rectangle(picture, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
    cv2.putText(picture, text, (left + 2, bottom - descent - 1), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
