"""`kernelsight evaluate`: score detections against true boxes."""

import json
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from kernelsight.cli.export import Footage
from kernelsight.errors import InputError

if TYPE_CHECKING:
    from kernelsight.analysis.evaluation import Evaluation, Rules
    from kernelsight.analysis.rules import Size
    from kernelsight.detections import Detections
    from kernelsight.io.frames import Recording
    from kernelsight.io.labels.label_set import LabelSet
    from kernelsight.io.labels.pairing import Played


class Preset(StrEnum):
    aerial = "aerial"
    traffic = "traffic"
    plain = "plain"


class _Pair(NamedTuple):
    found_path: Path
    truth_path: Path
    found: "Detections"
    truth: "Detections"
    run: dict[str, Any]  # empty without a run.json
    size: "Size | None"
    footage: "Recording | None"
    notes: list[str]
    lists_empty_frames: bool


def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="DETECTIONS TRUTH",
            help="A run folder or other detections, then labels: CSV, COCO, YOLO, Pascal VOC or MOT, as a "
            "file or a folder. More pairs are pooled.",
        ),
    ],
    rules: Annotated[
        Preset | None, typer.Option(help="Which boxes count. By default the run's scene, or else plain.")
    ] = None,
    parked: Annotated[bool, typer.Option("--parked", help="Count standing vehicles too.")] = False,
    label: Annotated[str | None, typer.Option(help="Score this label alone.")] = None,
    first_frame: Annotated[int | None, typer.Option(min=0, help="First frame to score.")] = None,
    last_frame: Annotated[int | None, typer.Option(min=0, help="Last frame to score.")] = None,
    frame_step: Annotated[int | None, typer.Option(min=1, help="Score one frame in this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page of curves and the worst errors.")
    ] = None,
    inputs: Footage = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier --report.")] = False,
) -> None:
    """Score detections against true boxes: precision, recall, F1 and average precision."""
    from kernelsight.analysis import evaluation
    from kernelsight.analysis.rules import PRESETS
    from kernelsight.io.atomic import check_target

    if len(files) % 2:
        raise InputError("Files come in pairs. Give DETECTIONS TRUTH, such as: out clip/truth.csv")
    if inputs and len(files) > 2:
        raise InputError("--input names the footage of one pair. Leave it out.")
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page. Give --report a name such as {report.stem}.html")
        check_target(report, overwrite)
    pairs = [
        _read_pair(found, truth, inputs or []) for found, truth in zip(files[::2], files[1::2], strict=True)
    ]
    name = rules.value if rules else _scene_of(pairs)
    chosen, notes = replace(PRESETS[name], label=label), [note for pair in pairs for note in pair.notes]
    if parked or (not rules and all(pair.run.get("options", {}).get("parked") for pair in pairs)):
        chosen = replace(chosen, standing=True)

    given = {"first_frame": first_frame, "last_frame": last_frame, "frame_step": frame_step}
    frames: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if not rules and any(len(pair.truth) and not chosen.in_range(pair.truth).any() for pair in pairs):
        notes.append(f"The {name} rules' frames ({chosen.describe()[0]}) miss the true boxes: not applied.")
        chosen = replace(chosen, first_frame=0, frame_step=1)
    chosen = replace(chosen, **frames)

    sizes = [pair.size if chosen.edge_margin else None for pair in pairs]
    if chosen.edge_margin and None in sizes:
        notes.append("No run.json and no frames give the frame size, so false alarms at the edge count.")
        chosen = replace(chosen, edge_margin=0)

    result = evaluation.evaluate(
        [pair.found for pair in pairs], [pair.truth for pair in pairs], chosen, sizes
    )
    notes += [note for pair in pairs for note in _doubts(pair, chosen)]
    if as_json:
        about = {"rules": name, "rules_in_words": chosen.describe(), "notes": notes}
        typer.echo(json.dumps(result.figures() | about))
    else:
        typer.echo("\n  ".join([f"Rules: {name}", *chosen.describe()]))
        typer.echo(_tabulate(result, pairs))
    for note in notes:
        typer.echo(f"Note: {note}", err=True)
    if report:
        _write_report(report, pairs, chosen, sizes, notes)


def _write_report(path: Path, pairs: list[_Pair], rules: "Rules", sizes: list, notes: list[str]) -> None:
    from kernelsight.analysis.evaluation import Review, Trial
    from kernelsight.report.review import write_review

    trials: list[Trial] = []
    if (lowest := _lowest_score(pairs)) > 0.01:
        notes = [*notes, f"The run kept scores from {lowest:g}. For whole curves, use --min-score 0.01."]
    for number, (pair, size) in enumerate(zip(pairs, sizes, strict=True), 1):
        truth = pair.truth_path.resolve()
        name = (truth if truth.is_dir() else truth.parent).name
        name = f"{name} ({number})" if any(trial.name == name for trial in trials) else name
        if pair.footage is None:
            notes = [
                *notes,
                f"The footage of {name} was not found, so it has no crops. Name it with --input.",
            ]
            typer.echo(f"Note: {notes[-1]}", err=True)
        trials.append(Trial(name, pair.found, pair.truth, pair.footage, size))
    write_review(path, Review(trials, rules, notes))
    typer.echo(f"Wrote {path}", err=True)


def _lowest_score(pairs: list[_Pair]) -> float:
    return max(pair.run.get("options", {}).get("min_score", 0) for pair in pairs)


def _read_pair(found_path: Path, truth_path: Path, inputs: list[Path]) -> _Pair:
    from kernelsight.io.boxes import TRUTH_FILE
    from kernelsight.io.frames import read_frames
    from kernelsight.io.labels.find import read_labels
    from kernelsight.io.labels.pairing import pair_labels
    from kernelsight.io.results import DETECTIONS_FILE, RUN_FILE, read_run

    found_path, truth_path = (
        next((path / name for name in names if (path / name).is_file()), path)
        for path, names in ((found_path, [DETECTIONS_FILE]), (truth_path, [TRUTH_FILE, DETECTIONS_FILE]))
    )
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
    size = paired.sizes or played.size or truths[0].sizes.get(None)
    about = (footage, paired.notes, truths[0].lists_all)
    return _Pair(found_path, truth_path, paired.found, paired.truth, run, size, *about)  # type: ignore[arg-type]


def _footage(folder: Path, run: dict[str, Any], truth: "LabelSet", inputs: list[Path]) -> "Recording | None":
    """What the user names, or the run's inputs, or the frames beside the truth."""
    from kernelsight.io.footage import find_footage

    record = run or {"inputs": [], "size": None, "options": {}}
    if inputs:
        return find_footage(folder, record, inputs)
    for named in [[], [truth.footage]] if truth.footage and truth.images is None else [[]]:
        with suppress(InputError):
            return find_footage(folder, record, named)
    return None


def _played(footage: "Recording | None", run: dict[str, Any]) -> "Played":
    from kernelsight.io.footage import footage_size
    from kernelsight.io.images import IMAGE_SUFFIXES
    from kernelsight.io.labels.pairing import Played

    files, count = footage.files if footage else [], run.get("frames") if run.get("finished") else None
    images = files if all(file.suffix.lower() in IMAGE_SUFFIXES for file in files) else []
    if images and count is not None and len(images) != count:
        images = []  # some were added or removed since, so positions have moved
    size = run.get("size") or (footage and footage_size(footage))
    return Played(images, count or len(images) or None, (size[0], size[1]) if size else None)


def _scene_of(pairs: list[_Pair]) -> str:
    scenes = {pair.run["scene"] for pair in pairs if pair.run} or {"plain"}
    if len(scenes) > 1 or not scenes <= set(Preset):
        raise InputError(f"The runs' scenes are {', '.join(sorted(scenes))}. Choose the rules with --rules.")
    return scenes.pop()


def _doubts(pair: _Pair, rules: "Rules") -> list[str]:
    """Reasons why the figures may mislead."""
    found, truth = pair.found[rules.in_range(pair.found)], pair.truth[rules.in_range(pair.truth)]
    doubts = []
    if pair.run and not pair.run["finished"]:
        doubts.append(f"{pair.found_path} is from an unfinished run. Vehicles after its end count as missed.")
    if not rules.counts(truth).any():
        doubts.append(f"No box of {pair.truth_path} counts under these rules.")
    if not rules.is_wanted(found).any():
        doubts.append(f"No box of {pair.found_path} is in the scored frames with a scored label.")
    searched = set(found.frame.tolist())
    unlabelled = searched - set(truth.frame.tolist())
    if len(unlabelled) > len(searched) / 4 and not pair.lists_empty_frames:
        doubts.append(
            f"{len(unlabelled)} of the {len(searched)} frames with detections have no box in "
            f"{pair.truth_path}. If they are not labelled, leave them out with --first-frame, --last-frame "
            "and --frame-step."
        )
    return doubts


def _tabulate(result: "Evaluation", pairs: list[_Pair]) -> str:
    figures = {
        "Precision": result.precision,
        "Recall": result.recall,
        "F1": result.f1,
        "Median IoU": result.iou,
    }
    if all((pair.truth.moving >= 0).all() and (pair.found.moving >= 0).all() for pair in pairs):
        figures["Moving right"] = result.moving_right
    lowest = _lowest_score(pairs)
    cut = f" (the run kept scores from {lowest:g}; use --min-score 0.01 for all)" if lowest > 0.01 else ""
    return "\n".join(
        [
            f"\nAt score 0.5: {result.hits} of {result.truths} found, {result.false_alarms} false alarms",
            *(f"  {name:<13} {value:.3f}" for name, value in figures.items()),
            f"Over all scores{cut}:",
            f"  {'AP':<13} {result.ap:.3f}",
            f"  {'Best F1':<13} {result.best_f1:.3f}",
        ]
    )
