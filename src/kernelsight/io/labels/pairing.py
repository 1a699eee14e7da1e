"""Detections and true boxes on the same frame numbers, where one or both name their images."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from os.path import realpath
from pathlib import Path

import numpy as np

from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.io.labels.label_set import LabelSet
from kernelsight.io.labels.stills import exists, image_size, playing_order, stem_of

Size = tuple[int, int]

_UNMATCHED = -1
# How CVAT and `kernelsight export` name the frames of a video.
_NUMBERED = re.compile(r"frame_(\d{6,9})")
_KEYS: tuple[Callable[[Path], Hashable], ...] = (
    realpath,
    lambda image: (image.parent.name, stem_of(image)),
    stem_of,
)


@dataclass(frozen=True)
class Played:
    """What is known of the recording that frame numbers refer to. `images` are its frames, if files."""

    images: Sequence[Path] = ()
    count: int | None = None
    size: Size | None = None


@dataclass(frozen=True)
class Paired:
    """`sizes` has each scored frame's width and height, where the true boxes are of stills."""

    found: Detections
    truth: Detections
    sizes: dict[int, Size] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    images: Sequence[Path] = ()


def pair_labels(found: LabelSet, truths: Sequence[LabelSet], played: Played) -> Paired:
    """`played` describes the side that numbers its frames: the detections, if both do."""
    if any(truth.images is None for truth in truths):
        return _with_clip(found, truths, played)
    images = [image for truth in truths for image in truth.images or []]
    if found.images is None:
        frames, notes = _frames_of(images, played, found, truths[0].path)
    else:
        found, played = _numbered_as(found, truths, images)
        frames, notes = _by_name(images, played.images), []

    parts = []
    sizes: dict = {}
    ends = np.cumsum([len(truth.images or []) for truth in truths])
    for truth, own in zip(truths, np.split(frames, ends[:-1]), strict=True):
        if (own != _UNMATCHED).any():
            boxes, own_sizes = _on_frames(truth, own, played, notes)
            parts.append(boxes)
            sizes |= own_sizes
    if found.in_shares:
        found = found.in_pixels(_per_box(found.boxes.frame, sizes | {None: (1, 1)}))
    boxes = _with_class_names(found, truths)
    is_numbered = not played.images or all(_NUMBERED.fullmatch(image.stem) for image in images)
    if is_numbered or all(truth.lists_all for truth in truths):
        scored = np.isin(boxes.frame, frames)
        if unlabelled := len(np.unique(boxes.frame[~scored])):
            notes.append(
                f"{unlabelled} frames with detections are not among the labelled images: not scored."
            )
        boxes = boxes[scored]
    return Paired(boxes, Detections.concatenate(parts), sizes, notes, played.images)


def sized(labels: LabelSet, wanted: np.ndarray) -> dict[int, Size]:
    """The sizes of the `wanted` images: as they are on disk, or else as the labels declare."""
    sizes, wrong = {}, []
    for at in np.flatnonzero(wanted).tolist():
        image, declared = (labels.images or [])[at], labels.sizes.get(at, labels.sizes.get(None))
        if size := image_size(image) or declared:
            sizes[at] = size
        if size and declared and size != declared:
            wrong.append(
                f"{image} is {size[0]} x {size[1]}, but {labels.path} says {declared[0]:g} x {declared[1]:g}"
            )
    if wrong:
        more = f", and {len(wrong) - 1} more differ" if wrong[1:] else ""
        message = f"{wrong[0]}{more}. If it was resized or turned after labelling, its boxes are misplaced."
        warnings.warn(message, InputWarning, stacklevel=2)
    return sizes  # type: ignore[return-value]


def within(labels: LabelSet, sizes: dict) -> LabelSet:
    """In pixels, without the boxes outside their image. `sizes` are by frame, and under None for all."""
    return labels.inside(_per_box(labels.boxes.frame, sizes))


def _per_box(frames: np.ndarray, sizes: dict) -> np.ndarray:
    distinct, rows = np.unique(frames, return_inverse=True)
    table = [sizes.get(frame) or sizes.get(None) or (np.nan, np.nan) for frame in distinct.tolist()]
    return np.array(table, float).reshape(-1, 2)[rows]


def _with_clip(found: LabelSet, truths: Sequence[LabelSet], played: Played) -> Paired:
    if len(truths) > 1:
        raise InputError(
            f"The truth holds {len(truths)} clips. Name one, such as {truths[0].path}, or give more pairs."
        )
    (truth,) = truths
    sizes = {None: played.size or truth.sizes.get(None)}
    notes: list[str] = []
    if found.images is not None:
        frames, notes = _frames_of(found.images, played, truth, found.path)
        found = found.keeping(frames[found.boxes.frame] != _UNMATCHED)
        own = sized(found, frames != _UNMATCHED) if found.in_shares else {}
        found = found.in_pixels(_per_box(found.boxes.frame, own | sizes))
        found = replace(found, boxes=found.boxes.replace(frame=frames[found.boxes.frame]))
    truth = within(truth, sizes)
    if played.count is not None and (late := truth.boxes.frame >= played.count).any():
        notes.append(
            f"{truth.place(int(late.argmax()))}: the footage has only {played.count} frames. "
            f"The {late.sum()} boxes after its end count as missed."
        )
    return Paired(found.boxes, truth.boxes, notes=notes)


def _frames_of(
    images: Sequence[Path], played: Played, clip: LabelSet, path: Path
) -> tuple[np.ndarray, list[str]]:
    """Each image's frame in the recording that `clip` numbers, and a note if that is an assumption."""
    named = _by_name(images, played.images)
    numbers = [int(match[1]) for image in images if (match := _NUMBERED.fullmatch(image.stem))]
    order = np.array(playing_order(images), int)
    if (present := np.array([exists(image) for image in images], bool)).any():
        order = order[present[order]]
    if len(set(numbers)) == len(images) > 0:
        if played.images:
            # An export numbers its images anew, so its names may be those of other frames.
            is_own = any(map({*map(realpath, played.images)}.__contains__, map(realpath, images)))
            by_number = not is_own and (named == _UNMATCHED).any() and max(numbers) < len(played.images)
        elif played.count is not None:
            by_number = max(numbers) < played.count or len(order) != played.count
        else:
            by_number = min(numbers) == 0 and clip.boxes.frame.max(initial=0) >= len(order)
        if by_number:
            return np.array(numbers), []
    if (named != _UNMATCHED).any():
        return named, []
    fits = (
        clip.boxes.frame.max(initial=0) < len(order) if played.count is None else played.count == len(order)
    )
    if played.images or not fits or len({image.parent for image in images}) > 1:
        example = f", such as {images[0].name}," if images else ""
        raise InputError(
            f"The {len(images)} images of {path}{example} cannot be matched to the frames of {clip.path}. "
            "Run the detector on those images, name one split, or name the run's footage with --input."
        )
    frames = np.full(len(images), _UNMATCHED)
    frames[order] = np.arange(len(order))
    return frames, [f"The frames of {clip.path} are taken to be the images of {path}, in order of name."]


def _by_name(images: Sequence[Path], played: Sequence[Path]) -> np.ndarray:
    """Each image's position among those played, by whichever part of the paths tells the most apart."""
    choices = []
    for key in _KEYS:
        own, theirs = [key(image) for image in images], [key(image) for image in played]
        counts = Counter(own + theirs)
        position = {name: at for at, name in enumerate(theirs) if counts[name] == 2}
        choices.append(np.array([position.get(name, _UNMATCHED) for name in own], int))
    return max(choices, key=lambda frames: (frames != _UNMATCHED).sum())


def _numbered_as(found: LabelSet, truths: Sequence[LabelSet], images: list[Path]) -> tuple[LabelSet, Played]:
    """Detections on stills, as if the true images had been played, and then any others that they name."""
    ids = truths[0].image_names if len(truths) == 1 and found.by_id else {}
    own = [ids.get(image.stem, image) for image in found.images or []]
    frames = _by_name(own, images)
    if len(own) and (frames == _UNMATCHED).all():
        raise InputError(
            f"No image of {found.path}, such as {own[0].stem}, is among those of {truths[0].path}. "
            "Give the labels of the same images, and name one split."
        )
    others = np.flatnonzero(frames == _UNMATCHED)
    frames[others] = len(images) + np.arange(len(others))
    boxes = found.boxes.replace(frame=frames[found.boxes.frame])
    return replace(found, boxes=boxes), Played(images + [own[at] for at in others])


def _on_frames(
    truth: LabelSet, frames: np.ndarray, played: Played, notes: list[str]
) -> tuple[Detections, dict[int, Size]]:
    """The boxes and sizes of the images that have a frame."""
    matched = frames != _UNMATCHED
    present = np.array([exists(image) for image in truth.images or []], bool)
    # Labels that came without any of their images can still be scored.
    lost = ~present & present.any() & (~matched | (frames < len(played.images)))
    lost[matched & lost] = [not exists(played.images[frame]) for frame in frames[matched & lost]]
    truth, matched = truth.without_images(lost), matched & ~lost
    if unplayed := int((~matched & ~lost).sum()):
        notes.append(f"The detector did not see {unplayed} images of {truth.path}: not scored.")
    frames[lost] = _UNMATCHED
    truth, sizes = truth.keeping(matched[truth.boxes.frame]), sized(truth, matched)
    for at in np.flatnonzero(matched).tolist():
        seen = played.images[frames[at]] if frames[at] < len(played.images) else None
        if at not in sizes and (size := (seen and image_size(seen)) or played.size):
            sizes[at] = size
    boxes = within(truth, sizes).boxes
    return boxes.replace(frame=frames[boxes.frame]), {int(frames[at]): size for at, size in sizes.items()}


def _with_class_names(found: LabelSet, truths: Sequence[LabelSet]) -> Detections:
    """A detector's output often gives only the class ids of the data set that it ran on."""
    if found.images is None or found.class_names:
        return found.boxes
    return found.boxes.replace(
        class_names=[truths[0].class_names.get(name, name) for name in found.boxes.class_names]
    )
