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
    from kernelsight.detections import Detections
    from kernelsight.io.frames import Recording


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


def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="DETECTIONS TRUTH",
            help="A run folder or its CSV, then a labelled clip or its CSV. More pairs are pooled.",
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
    if inputs and (not report or len(files) > 2):
        raise InputError("--input names the footage for the --report of one pair. Leave it out.")
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page. Give --report a name such as {report.stem}.html")
        check_target(report, overwrite)
    pairs = [_read_pair(*paths) for paths in zip(files[::2], files[1::2], strict=True)]
    name = rules.value if rules else _scene_of(pairs)
    chosen, notes = replace(PRESETS[name], label=label), []
    if parked or (not rules and all(pair.run.get("options", {}).get("parked") for pair in pairs)):
        chosen = replace(chosen, standing=True)

    given = {"first_frame": first_frame, "last_frame": last_frame, "frame_step": frame_step}
    frames: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if not rules and any(len(pair.truth) and not chosen.in_range(pair.truth).any() for pair in pairs):
        notes.append(f"The {name} rules' frames ({chosen.describe()[0]}) miss the true boxes: not applied.")
        chosen = replace(chosen, first_frame=0, frame_step=1)
    chosen = replace(chosen, **frames)

    sizes = [_frame_size(pair) if chosen.edge_margin else None for pair in pairs]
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
        _write_report(report, pairs, chosen, sizes, notes, inputs or [])


def _write_report(
    path: Path, pairs: list[_Pair], rules: "Rules", sizes: list, notes: list[str], inputs: list[Path]
) -> None:
    from kernelsight.analysis.evaluation import Review, Trial
    from kernelsight.report.review import write_review

    trials: list[Trial] = []
    if (lowest := _lowest_score(pairs)) > 0.01:
        notes = [*notes, f"The run kept scores from {lowest:g}. For whole curves, use --min-score 0.01."]
    for number, (pair, size) in enumerate(zip(pairs, sizes, strict=True), 1):
        name = pair.truth_path.resolve().parent.name
        name = f"{name} ({number})" if any(trial.name == name for trial in trials) else name
        if (footage := _footage(pair, inputs)) is None:
            notes = [
                *notes,
                f"The footage of {name} was not found, so it has no crops. Name it with --input.",
            ]
            typer.echo(f"Note: {notes[-1]}", err=True)
        trials.append(Trial(name, pair.found, pair.truth, footage, size))
    write_review(path, Review(trials, rules, notes))
    typer.echo(f"Wrote {path}", err=True)


def _footage(pair: _Pair, inputs: list[Path]) -> "Recording | None":
    """What the user names, or the run's inputs, or the frames beside the truth."""
    from kernelsight.io.footage import find_footage

    folder, record = pair.found_path.parent, pair.run or {"inputs": [], "size": None, "options": {}}
    if inputs:
        return find_footage(folder, record, inputs)
    for named in ([], [pair.truth_path.parent]):
        with suppress(InputError):
            return find_footage(folder, record, named)
    return None


def _lowest_score(pairs: list[_Pair]) -> float:
    return max(pair.run.get("options", {}).get("min_score", 0) for pair in pairs)


def _read_pair(found: Path, truth: Path) -> _Pair:
    from kernelsight.io.boxes import read_boxes
    from kernelsight.io.clips import TRUTH_FILE
    from kernelsight.io.results import DETECTIONS_FILE, RUN_FILE, read_run

    found = found / DETECTIONS_FILE if found.is_dir() else found
    truth = truth / TRUTH_FILE if truth.is_dir() else truth
    if (found.name, truth.name) == (TRUTH_FILE, DETECTIONS_FILE):
        raise InputError(f"The detections come first. Give: {truth} {found}")
    run = read_run(found.parent) if (found.parent / RUN_FILE).exists() else {}
    return _Pair(found, truth, read_boxes(found), read_boxes(truth), run)


def _scene_of(pairs: list[_Pair]) -> str:
    scenes = {pair.run["scene"] for pair in pairs if pair.run} or {"plain"}
    if len(scenes) > 1 or not scenes <= set(Preset):
        raise InputError(f"The runs' scenes are {', '.join(sorted(scenes))}. Choose the rules with --rules.")
    return scenes.pop()


def _frame_size(pair: _Pair) -> tuple[int, int] | None:
    from kernelsight.io.footage import footage_size
    from kernelsight.io.frames import read_frames

    if size := pair.run.get("size"):
        return size[0], size[1]
    with suppress(InputError):
        return footage_size(read_frames(pair.truth_path.parent))
    return None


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
    if len(unlabelled := searched - set(truth.frame.tolist())) > len(searched) / 4:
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
