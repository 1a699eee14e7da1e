"""Where compiled code is kept when the install folder is read-only.

Numba runs what it finds in its cache, so the place must be one that no other user can write.
"""

import atexit
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_VARIABLE = "NUMBA_CACHE_DIR"


def prepare_cache(package: Path) -> None:
    """Point Numba at a private folder, unless it can write to the user's choice or beside the code."""
    chosen = os.environ.get(_VARIABLE)
    if os.name != "posix" or _is_writable(package / "__pycache__") or (chosen and _is_writable(Path(chosen))):
        return
    if folder := _lasting_folder() or _folder_for_this_run():
        os.environ[_VARIABLE] = str(folder)
        if config := sys.modules.get("numba.core.config"):
            config.reload_config()


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def _temporary_places() -> list[Path]:
    return [Path(place) for place in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm") if place]


def _lasting_folder() -> Path | None:
    folders = [
        Path(os.environ.get("XDG_CACHE_HOME", ""), "kernelsight"),
        Path(os.environ.get("HOME", ""), ".cache", "kernelsight"),
        *(place / f"kernelsight-{os.geteuid()}" for place in _temporary_places()),
    ]
    for folder in filter(Path.is_absolute, folders):
        with suppress(OSError):
            folder.parent.mkdir(0o700, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            folder = folder.parent.resolve() / folder.name
            if _is_private(folder):
                return folder
    return None


def _folder_for_this_run() -> Path | None:
    import shutil  # here, since a Ctrl-C cannot be caught until this module has loaded
    import tempfile

    for place in _temporary_places():
        with suppress(OSError):
            if _is_guarded(place.resolve()):
                folder = Path(tempfile.mkdtemp(prefix="kernelsight-", dir=place.resolve()))
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                return folder
    return None


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return own and os.access(folder, os.W_OK) and _is_guarded(folder.parent)


def _is_guarded(parent: Path) -> bool:
    """Whether no other user can swap a folder in `parent` for their own."""
    return all(
        status.st_uid in (0, os.geteuid()) and (status.st_mode & stat.S_ISVTX or not status.st_mode & 0o022)
        for status in map(Path.stat, (parent, *parent.parents))
    )
