"""Files of labels and settings, read whole up to a limit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelsight.errors import InputError

MAX_SETTINGS_BYTES = 2**18
_HEAD_CHARACTERS = 2**16


def read_bytes(path: Path, limit: int) -> bytes:
    with _checked(path, limit):
        return path.read_bytes()


def read_text(path: Path, limit: int) -> str:
    with _checked(path, limit):
        return path.read_text("utf-8-sig")


def read_lines(path: Path, limit: int = MAX_SETTINGS_BYTES) -> list[str]:
    """The lines that are not blank."""
    return list(filter(None, map(str.strip, read_text(path, limit).split("\n"))))


def read_head(path: Path) -> str:
    """Enough to tell a format by. Whatever is wrong with the file is left for its reader to explain."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="ignore") as file:
                return file.read(_HEAD_CHARACTERS)
    return ""


@contextmanager
def _checked(path: Path, limit: int) -> Iterator[None]:
    try:
        if path.stat().st_size > limit:
            size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
            raise InputError(f"{path} is over the limit of {size} for such a file. Split it.")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file. Give a file's path.")
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8, or "CSV UTF-8".') from error
