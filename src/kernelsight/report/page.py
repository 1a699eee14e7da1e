"""The shell of every HTML page: one file, which loads nothing and in which users' text stays text."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kernelsight import __version__
from kernelsight.io.atomic import replacing
from kernelsight.io.jpeg import to_jpeg

_FOLDER = Path(__file__).parent / "templates"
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


def image_uri(picture: np.ndarray | bytes) -> Markup:
    """RGB or grey pixels, or a JPEG, as the `src` of an image."""
    jpeg = picture if isinstance(picture, bytes) else to_jpeg(picture)
    return Markup(f"data:image/jpeg;base64,{b64encode(jpeg).decode()}")  # base64 has nothing to escape
