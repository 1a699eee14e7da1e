"""Pascal VOC: an XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from kernelsight.errors import InputError
from kernelsight.io.labels.label_set import IGNORE, LabelSet, check_count, labelled
from kernelsight.io.labels.stills import images_in
from kernelsight.io.text import read_bytes

MAX_XML_BYTES = 2**24
MAX_XML_TAGS = 500_000


def read_voc(path: Path, files: Sequence[Path]) -> LabelSet:
    """`path` is the folder of the `files`, or the only one of them."""
    folder, on_disk = _find_images(files[0].absolute().parent, {file.stem for file in files})
    images, sizes, corners, labels, frames, places = [], {}, [], [], [], []
    for frame, file in enumerate(files):
        root = _parse(file)
        # Files are often renamed with no change to the name inside.
        named = Path((root.findtext("filename") or "").strip().replace("\\", "/"))
        absent = folder / f"{file.stem}{named.suffix or '.jpg'}"
        images.append(on_disk.get(file.stem) or on_disk.get(named.stem) or absent)
        size = [_number(root, f"size/{side}", str(file), "0") for side in ("width", "height")]
        if min(size) > 0:
            sizes[frame] = (size[0], size[1])
        for number, item in enumerate(root.findall("object"), 1):
            place = f"{file}, object {number}"
            left, top, right, bottom = (
                _number(item, f"bndbox/{side}", place) for side in ("xmin", "ymin", "xmax", "ymax")
            )
            # Pixels count from 1, and both ends belong to the box. Tools write a stray click as one point.
            corners.append([left - (left < right), top - (top < bottom), right, bottom])
            difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
            labels.append(IGNORE if difficult else (item.findtext("name") or "").strip() or "vehicle")
            frames.append(frame)
            places.append(place)
        check_count(path, len(frames))
    if path.is_dir():
        images += sorted(set(on_disk.values()) - set(images))
    boxes = labelled(corners, labels, frame=frames)
    lists_all = bool(on_disk) or path.is_file()
    return LabelSet(path, boxes, places.__getitem__, images, sizes, lists_all=lists_all).checked()


def _find_images(labels: Path, stems: set[str]) -> tuple[Path, dict[str, Path]]:
    """The folder with the most of these images, and all that it holds by stem."""
    folders = [labels]
    for name in ("JPEGImages", "images"):
        folders += [labels.parent / name, labels.parent.parent / name / labels.name, labels / name]
    held = [(folder, {image.stem: image for image in images_in(folder)}) for folder in folders]
    return max(held, key=lambda each: (len(stems & each[1].keys()), bool(each[1])))


def _parse(file: Path) -> Element:
    data = read_bytes(file, MAX_XML_BYTES)
    if data.count(b"<") > MAX_XML_TAGS:
        raise InputError(f"{file} is over the limit of {MAX_XML_TAGS:,} tags. Give one file for each image.")
    try:
        root = fromstring(data.lstrip(), forbid_dtd=True)
    except DefusedXmlException as error:
        raise InputError(
            f"{file} has a DOCTYPE or entities, which labels never need. Remove them."
        ) from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not well-formed XML ({error}). Correct it, or export again.") from error
    if root.tag != "annotation":
        raise InputError(
            f"{file} is not Pascal VOC: it starts with <{root.tag[:40]}>, not <annotation>. "
            "Export the labels as Pascal VOC, COCO, YOLO or MOT."
        )
    return root


def _number(parent: Element, name: str, place: str, default: str = "") -> float:
    text = (parent.findtext(name) or "").strip() or default
    try:
        return float(text)
    except ValueError:
        found = repr(text[:40]) if text else "missing"
        raise InputError(f"{place}: {name} is {found}. Write a plain number, such as 12.5.") from None
