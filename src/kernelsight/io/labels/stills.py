"""The image files that labels name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from natsort import natsorted, ns

from kernelsight.errors import InputError
from kernelsight.io.frames import list_folder, read_frames
from kernelsight.io.images import IMAGE_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    files = list_folder(folder) if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def playing_order(images: Sequence[Path]) -> list[int]:
    """The positions of the images, folder by folder, in the order in which a folder of them plays."""
    by_name = sorted(range(len(images)), key=images.__getitem__)
    return natsorted(by_name, key=lambda at: (str(images[at].parent), images[at].stem), alg=ns.IGNORECASE)


def locate(names: Sequence[str], folders: Iterable[Path]) -> list[Path]:
    """Relative names as paths, from whichever of the folders has the most of them.

    Names written on another machine may keep folders that are gone, so bare file names are tried too.
    """
    given = [Path(name.strip().replace("\\", "/")) for name in names]
    bare = [Path(path.name) for path in given]
    probed = slice(None, None, len(names) // 50 + 1)
    choices = [(folder, paths) for folder in folders for paths in (given, bare)]
    folder, paths = max(
        choices, key=lambda choice: sum(exists(as_spelled_on_disk(choice[0] / p)) for p in choice[1][probed])
    )
    return [as_spelled_on_disk(folder / path) for path in paths]


def as_spelled_on_disk(image: Path) -> Path:
    """macOS stores an accent as a character of its own, and other systems with its letter."""
    if str(image).isascii():
        return image
    spellings = (image.with_name(normalize(form, image.name)) for form in ("NFC", "NFD"))
    return next(filter(exists, (image, *spellings)), image)


def stem_of(file: Path) -> str:
    return normalize("NFC", file.stem)


def exists(image: Path) -> bool:
    try:
        return image.is_file()
    except OSError:  # such as a name that is too long
        return False


def image_size(image: Path) -> tuple[int, int] | None:
    """Width and height as the detectors see it, turned by its EXIF tag. None if it cannot be read."""
    try:
        return next(iter(read_frames(image))).header().size if exists(image) else None
    except InputError:
        return None
