"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from kernelsight.errors import InputError


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` if the block ends without an error.

    A `durable` file is waited for until it is on the disk, where it outlasts a power cut.
    """
    # Not tempfile, whose files only their owner may read.
    draft = path.parent / f".{uuid4().hex}.part"
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Delete what `replacing` left when its process was killed."""
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        draft.unlink(missing_ok=True)


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a file that can't or shouldn't be written, before minutes of work and not after."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
    with explaining_write_errors(path):
        TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Choose another path, or free some disk space."
        ) from error
