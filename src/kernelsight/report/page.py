"""The shell of every HTML page: one file, which loads nothing and in which users' text stays text."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kernelsight import __version__
from kernelsight.io.atomic import replacing

_FOLDER = Path(__file__).parent / "templates"
_JPEG_QUALITY = 85
_TEMPLATES = Environment(
    loader=FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["thousands"] = "{:,.0f}".format


def render(template: str, **context: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(context))


def write_page(path: Path, template: str, *, script: str | None = None, **context: Any) -> None:
    """Fill a template that extends base.html. `script` names the only code that the page may run."""
    code = (_FOLDER / script).read_text("utf-8") if script else ""
    digest = b64encode(sha256(code.encode()).digest()).decode()
    html = render(template, version=__version__, script=Markup(code), script_digest=digest, **context)
    with replacing(path) as draft:
        draft.write_text(html, "utf-8", "backslashreplace")  # a file name need not be Unicode


def image_uri(pixels: np.ndarray) -> str:
    """An RGB or grey picture as the `src` of an image."""
    return data_uri(to_jpeg(pixels), "image/jpeg")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def to_jpeg(pixels: np.ndarray) -> bytes:
    bgr = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
