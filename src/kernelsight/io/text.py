"""Files of labels and settings, read whole up to a limit."""

from contextlib import suppress
from pathlib import Path

from kernelsight.errors import InputError

MAX_SETTINGS_BYTES = 2**18
_HEAD_BYTES = 2**16


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
            raise InputError(f"{path} is over the limit of {size} for such a file. Split it.")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file. Give a file's path.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). Check the path.") from error


def read_text(path: Path, limit: int) -> str:
    """With every kind of line ending as a newline."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8, or "CSV UTF-8".') from error


def read_lines(path: Path, limit: int = MAX_SETTINGS_BYTES) -> list[str]:
    """The lines that are not blank."""
    return list(filter(None, map(str.strip, read_text(path, limit).split("\n"))))


def read_head(path: Path) -> str:
    """Enough to tell a format by. Whatever is wrong with the file is left for its reader to explain."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="ignore").replace("\0", "")
    return ""
