"""Files of detections and of true boxes, read in pairs and scored under the rules that suit them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelsight.analysis.evaluation import Evaluation, Review, Trial, evaluate
from kernelsight.analysis.rules import PRESETS, Rules, Size
from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io.boxes import TRUTH_FILE
from kernelsight.io.footage import find_footage, footage_size
from kernelsight.io.frames import Recording, read_frames
from kernelsight.io.images import IMAGE_SUFFIXES
from kernelsight.io.labels.find import read_labels
from kernelsight.io.labels.label_set import LabelSet
from kernelsight.io.labels.pairing import Played, pair_labels
from kernelsight.io.results import DETECTIONS_FILE, RUN_FILE, read_run


@dataclass(frozen=True)
class Pair:
    """Detections and true boxes on the same frame numbers.

    Attributes
    ----------
    run : the run.json beside the detections, or empty.
    lists_empty_frames : whether the truth also names the frames that hold no vehicle.
    """

    found_path: Path
    truth_path: Path
    found: Detections
    truth: Detections
    run: dict[str, Any]
    size: Size | None
    footage: Recording | None
    notes: list[str]
    lists_empty_frames: bool

    @classmethod
    def read(cls, found_path: Path, truth_path: Path, inputs: Sequence[Path] = ()) -> "Pair":
        """`inputs` are the footage, if it is no longer where the run found it."""
        found_path = _file_in(found_path, DETECTIONS_FILE)
        truth_path = _file_in(truth_path, TRUTH_FILE, DETECTIONS_FILE)
        if truth_path.name == DETECTIONS_FILE and (found_path.name == TRUTH_FILE or found_path.is_dir()):
            raise InputError(f"The detections come first. Give: {truth_path} {found_path}")
        (found, *others), truths = read_labels(found_path, as_truth=False), read_labels(truth_path)
        if others:
            raise InputError(f"{found_path} holds several sets of boxes. Name one, such as {found.path}.")
        is_run = found.images is None and (found.path.parent / RUN_FILE).exists()
        run = read_run(found.path.parent) if is_run else {}
        footage = _footage(found.path.parent, run, truths[0], inputs)
        played = _played(footage, run)
        paired = pair_labels(found, truths, played)
        if footage is None and paired.images:
            with suppress(InputError):
                footage = read_frames(*paired.images)
        size: Any = paired.sizes or played.size or truths[0].sizes.get(None)
        boxes = paired.found, paired.truth
        return cls(found_path, truth_path, *boxes, run, size, footage, paired.notes, truths[0].lists_all)

    @property
    def options(self) -> dict[str, Any]:
        return self.run.get("options", {})

    def doubts(self, rules: Rules) -> list[str]:
        """Reasons why the figures may mislead."""
        found, truth = self.found[rules.in_range(self.found)], self.truth[rules.in_range(self.truth)]
        doubts = []
        if self.run and not self.run["finished"]:
            doubts.append(f"{self.found_path} is from an unfinished run. Later vehicles count as missed.")
        if not rules.counts(truth).any():
            doubts.append(f"No box of {self.truth_path} counts under these rules.")
        if not rules.is_wanted(found).any():
            doubts.append(f"No box of {self.found_path} is in the scored frames with a scored label.")
        searched = set(found.frame.tolist())
        unlabelled = searched - set(truth.frame.tolist())
        if len(unlabelled) > len(searched) / 4 and not self.lists_empty_frames:
            doubts.append(
                f"{len(unlabelled)} of the {len(searched)} frames with detections have no box in "
                f"{self.truth_path}. If they are not labelled, leave them out with --first-frame, "
                "--last-frame and --frame-step."
            )
        return doubts


@dataclass(frozen=True)
class Scorecard:
    """The pooled `result` of some pairs. The `rules` began as the preset named `preset`."""

    pairs: Sequence[Pair]
    preset: str
    rules: Rules
    result: Evaluation
    notes: list[str]

    @classmethod
    def of(cls, pairs: Sequence[Pair], preset: str | None, changes: dict[str, Any]) -> "Scorecard":
        """Without a `preset`, the runs decide. `changes` are fields of `Rules`, and have the last word."""
        name = preset or _scene_of(pairs)
        rules, notes = PRESETS[name], [note for pair in pairs for note in pair.notes]
        if not preset and all(pair.options.get("parked") for pair in pairs):
            rules = replace(rules, standing=True)
        if not preset and any(len(pair.truth) and not rules.in_range(pair.truth).any() for pair in pairs):
            notes.append(
                f"The {name} rules' frames ({rules.describe()[0]}) miss the true boxes: not applied."
            )
            rules = replace(rules, first_frame=0, frame_step=1)
        rules, sizes = replace(rules, **changes), [pair.size for pair in pairs]
        if rules.edge_margin and None in sizes:
            notes.append("No run.json and no frames give the frame size, so false alarms at the edge count.")
            rules = replace(rules, edge_margin=0)
        result = evaluate([pair.found for pair in pairs], [pair.truth for pair in pairs], rules, sizes)
        return cls(
            pairs, name, rules, result, notes + [each for pair in pairs for each in pair.doubts(rules)]
        )

    @property
    def lowest_kept(self) -> float | None:
        """The score under which a run dropped boxes, if that cuts the curves short."""
        lowest = max(pair.options.get("min_score", 0) for pair in self.pairs)
        return lowest if lowest > 0.01 else None

    def review(self) -> Review:
        trials: list[Trial] = []
        notes = list(self.notes)
        if lowest := self.lowest_kept:
            notes.append(f"The run kept scores from {lowest:g}. For whole curves, use --min-score 0.01.")
        for number, pair in enumerate(self.pairs, 1):
            truth = pair.truth_path.resolve()
            name = (truth if truth.is_dir() else truth.parent).name
            name = f"{name} ({number})" if any(trial.name == name for trial in trials) else name
            if pair.footage is None:
                notes.append(
                    f"The footage of {name} was not found, so it has no crops. Name it with --input."
                )
            trials.append(Trial(name, pair.found, pair.truth, pair.footage, pair.size))
        return Review(trials, self.rules, notes)


def _file_in(path: Path, *names: str) -> Path:
    """The first of these files that the folder `path` holds, or else `path`."""
    return next((path / name for name in names if (path / name).is_file()), path)


def _footage(folder: Path, run: dict[str, Any], truth: LabelSet, inputs: Sequence[Path]) -> Recording | None:
    """What the user names, or the run's inputs, or the frames beside the truth."""
    record = run or {"inputs": [], "size": None, "options": {}}
    if inputs:
        return find_footage(folder, record, inputs)
    for named in [[], [truth.footage]] if truth.footage and truth.images is None else [[]]:
        with suppress(InputError):
            return find_footage(folder, record, named)
    return None


def _played(footage: Recording | None, run: dict[str, Any]) -> Played:
    files, count = footage.files if footage else [], run.get("frames") if run.get("finished") else None
    images = files if all(file.suffix.lower() in IMAGE_SUFFIXES for file in files) else []
    if images and count is not None and len(images) != count:
        images = []  # some were added or removed since, so positions have moved
    size = run.get("size") or (footage and footage_size(footage))
    return Played(images, count or len(images) or None, (size[0], size[1]) if size else None)


def _scene_of(pairs: Sequence[Pair]) -> str:
    scenes = {pair.run["scene"] for pair in pairs if pair.run} or {"plain"}
    if len(scenes) > 1 or not scenes <= set(PRESETS):
        raise InputError(f"The runs' scenes are {', '.join(sorted(scenes))}. Choose the rules with --rules.")
    return scenes.pop()
