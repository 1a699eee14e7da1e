"""What files and streams share: opening them with FFmpeg, and turning its pictures into frames."""

import os
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from kernelsight.errors import InputError
from kernelsight.frame import Frame, Header, Window, crop
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.urls import Url

MOST_PIXELS = 2**27
TIMEOUT = 10.0

_PIXEL_LIMIT = {"max_pixels": str(MOST_PIXELS)}
_NETWORK_PROTOCOLS = "http,https,httpproxy,tcp,tls,crypto,cache"


def open_video(source: Path | Url, options: dict[str, str], timeout: float | None = None) -> InputContainer:
    """Raises `InputError`, which says what to do, unless there is a video stream to decode."""
    if isinstance(source, Path):
        # An absolute path, since FFmpeg takes the "cam1" of "cam1:noon.mp4" for a protocol.
        target, options = str(source.absolute()), options | {"protocol_whitelist": "file"}
    else:
        target, options, timeout = source.target, options | _network_options(), timeout or TIMEOUT
    problem: str | None
    try:
        container = av.open(
            target,
            options=_PIXEL_LIMIT,
            container_options=options,
            timeout=timeout,
            metadata_errors="replace",
        )
    except av.FFmpegError as error:
        problem = _explain(source, error)  # raised below, as this error quotes the password
    else:
        if not (problem := _prepare(container)):
            return container
        container.close()
    raise InputError(f"{source} {problem}")


def decode(packet: av.Packet) -> list[av.VideoFrame | None]:
    """The pictures that are now complete, with None for each that is damaged."""
    try:
        pictures: list[Any] = packet.decode()
    except av.FFmpegError:
        return [None]
    return [None if picture.is_corrupt else picture for picture in pictures]


def frame_rate(container: InputContainer) -> float:
    stream = container.streams.video[0]
    return float(stream.guessed_rate or stream.average_rate or 25)


def picture_frame(
    picture: av.VideoFrame, index: int, time: float, name: str, scale: Callable[[], IntensityScale], mark: Any
) -> Frame:
    """`scale` is called only for grey pictures of more than 8 bits."""
    load = partial(_load, picture, Lock(), scale)
    return Frame(index, time, name, load, partial(_peek, picture), mark)


def lost_frame(message: str, index: int, time: float | None, name: str, mark: Any) -> Frame:
    """Stands in for pictures that are lost: reading it raises `InputError`."""
    refuse = partial(_refuse, message)
    return Frame(index, time, name, refuse, refuse, mark)


def fit_scale(picture: av.VideoFrame) -> IntensityScale:
    return IntensityScale.fit([picture.to_ndarray(format="gray16le")])


def is_deep_grey(picture: av.VideoFrame) -> bool:
    """Whether these are raw sensor values, which may fill only a sliver of their range."""
    return picture.format.name.startswith("gray") and picture.format.components[0].bits > 8


def _network_options() -> dict[str, str]:
    options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "rtsp_transport": "tcp"}
    options["tls_verify"] = "0" if os.environ.get("KERNELSIGHT_TLS_VERIFY") == "0" else "1"
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    return options


def _explain(source: Path | Url, error: av.FFmpegError) -> str:
    if isinstance(source, Path):
        return (
            f"cannot be opened as a video ({error.strerror}). Give a video, an image or a "
            "folder of frames. If the file is cut, copy or export it again."
        )
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return "refuses the login. Check the user name and the password, and write a % in them as %25."
    if isinstance(error, av.ExitError):
        return "does not answer. Check the address, and that the camera is on."
    if isinstance(error, av.InvalidDataError):
        return (
            "sends no video. Check that the camera is on, and that this is the URL of a stream, not a page."
        )
    fix = "Check the address, and that the camera is on."
    if source.name.startswith(("https", "rtsps")):
        fix += " If it signs its own certificate, set SSL_CERT_FILE to that, or KERNELSIGHT_TLS_VERIFY to 0."
    return f"cannot be opened ({error.strerror}). {fix}"


def _prepare(container: InputContainer) -> str | None:
    """Set up the decoder, or say why there is nothing to decode."""
    streams = container.streams.video
    # FFmpeg can play text files, and the cover of a song.
    if (
        not streams
        or container.format.name == "tty"
        or streams[0].disposition & av.stream.Disposition.attached_pic
    ):
        return "holds no video. Give a video, an image or a folder of frames."
    decoder = streams[0].codec_context
    if decoder is None:
        return "has a codec that FFmpeg cannot decode. Export it as H.264."
    if decoder.width * decoder.height > MOST_PIXELS:
        return (
            f"declares frames of {decoder.width} x {decoder.height}, over the limit of {MOST_PIXELS:,} "
            "pixels for video. If that is their true size, export them as images."
        )
    decoder.options = dict(_PIXEL_LIMIT)
    if decoder.name == "h264":
        decoder.thread_count = 1  # with threads, damage is not concealed, and shows whatever was in memory
    return None


def _orientation(picture: av.VideoFrame) -> tuple[bool, int, int]:
    """From the display matrix: whether to transpose, and then the step along rows and along columns."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


def _peek(picture: av.VideoFrame) -> Header:
    transposed, _, _ = _orientation(picture)
    return Header((picture.height, picture.width) if transposed else (picture.width, picture.height))


def _load(
    picture: av.VideoFrame, lock: Lock, scale: Callable[[], IntensityScale], window: Window | None, grey: bool
) -> np.ndarray:
    with lock:  # a picture has one converter, which threads cannot share
        if is_deep_grey(picture):
            pixels = scale().apply(picture.to_ndarray(format="gray16le"))
        else:
            pixels = picture.to_ndarray(
                format="gray" if grey else "rgb24", threads=1
            )  # starting more costs more
    transposed, down, across = _orientation(picture)
    return crop((pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across], window)


def _refuse(message: str, *_: object) -> Any:
    raise InputError(message)
