"""What a YOLO set says about itself: data.yaml, or a list of class names."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kernelsight.errors import InputError
from kernelsight.io.text import MAX_SETTINGS_BYTES, read_head, read_lines, read_text

NAME_LISTS = ("classes.txt", "*.names", "_darknet.labels")
MAX_YAML_DEPTH = 20

_SPLITS = ("train", "val", "valid", "test")


@dataclass(frozen=True)
class Settings:
    """`splits` are the folders of images, or lists of them, that were found where the file says."""

    path: Path | None = None
    names: dict[str, str] = field(default_factory=dict)
    splits: dict[Path, str] = field(default_factory=dict)
    has_keypoints: bool = False


def yaml_in(folder: Path) -> Path | None:
    """data.yaml, or else another file that names classes."""
    for file in sorted(folder.glob("[!.]*.y*ml"), key=lambda file: (file.stem != "data", file)):
        text = read_text(file, MAX_SETTINGS_BYTES) if file.stem == "data" else read_head(file)
        if re.search(r"""\bnames["']?\s*:""", text):
            return file
    return None


def settings_near(labels: Path) -> Settings:
    """From the labels' folder or one above it, up to the top of the data set."""
    homes = [labels.absolute(), *labels.absolute().parents]
    inner = {"labels", *_SPLITS}
    top = max((at + 1 for at, home in enumerate(homes[:3]) if home.name in inner), default=1)
    for home in homes[: top + 1]:
        if file := yaml_in(home):
            return read_settings(file)
        for file in (file for pattern in NAME_LISTS for file in sorted(home.glob(pattern))):
            return Settings(file, {str(number): name for number, name in enumerate(read_lines(file))})
    return Settings()


def read_settings(path: Path) -> Settings:
    data = _load(path)
    names = data.get("names") if isinstance(data, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise InputError(f"{path} has no list of class names. Add one, such as: names: [car, bus]")
    homes = [path.parent / str(data.get("path", "")), path.parent]
    splits: dict[Path, str] = {}
    for split in _SPLITS:
        entries = data.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            # Roboflow writes ../train/images for a folder beside the file.
            written = str(entry).replace("\\", "/")
            places = [home / name for name in (written.removeprefix("../"), written) for home in homes]
            if place := next(filter(Path.exists, places), None):
                splits.setdefault(place, split)
    return Settings(path, {key: name.strip() for key, name in names.items()}, splits, "kpt_shape" in data)


def _load(path: Path) -> Any:
    """Every value stays text, so that a class may be called `no` or `007`."""
    text, depth = read_text(path, MAX_SETTINGS_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            place = f"{path}, row {event.start_mark.line + 1}"
            if isinstance(event, yaml.AliasEvent):
                raise InputError(f"{place} has an alias, which is not read. Write the value out.")
            if depth > MAX_YAML_DEPTH:
                raise InputError(f"{place} is nested over {MAX_YAML_DEPTH} deep. Give a YOLO data.yaml.")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(re.sub(r'in "<.*>", ', "at ", str(error)).split())
        raise InputError(f"{path} is not valid YAML: {cause[:300]}. Correct it.") from error
