"""`kernelsight evaluate`: score detections against true boxes."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelsight.cli.options import MovedInputs, Overwrite
from kernelsight.errors import InputError

if TYPE_CHECKING:
    from kernelsight.jobs.scoring import Scorecard


class Preset(StrEnum):
    aerial = "aerial"
    traffic = "traffic"
    plain = "plain"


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
    inputs: MovedInputs = None,
    overwrite: Overwrite = False,
) -> None:
    """Score detections against true boxes: precision, recall, F1 and average precision."""
    from kernelsight.io.atomic import check_target
    from kernelsight.jobs.scoring import Pair, Scorecard

    if len(files) % 2:
        raise InputError("Files come in pairs. Give DETECTIONS TRUTH, such as: out clip/truth.csv")
    if inputs and len(files) > 2:
        raise InputError("--input names the footage of one pair. Leave it out.")
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page. Give --report a name such as {report.stem}.html")
        check_target(report, overwrite)
    pairs = [Pair.read(*paths, inputs or ()) for paths in zip(files[::2], files[1::2], strict=True)]
    frames = {"first_frame": first_frame, "last_frame": last_frame, "frame_step": frame_step}
    given = {"label": label, "standing": parked or None, **frames}
    score = Scorecard.of(pairs, rules, {name: value for name, value in given.items() if value is not None})
    if as_json:
        about = {"rules": score.preset, "rules_in_words": score.rules.describe(), "notes": score.notes}
        typer.echo(json.dumps(score.result.figures() | about))
    else:
        typer.echo("\n  ".join([f"Rules: {score.preset}", *score.rules.describe()]))
        typer.echo(_tabulate(score))
    review = report and score.review()
    for note in (review or score).notes:
        typer.echo(f"Note: {note}", err=True)
    if report and review:
        from kernelsight.report.review import write_review

        write_review(report, review)
        typer.echo(f"Wrote {report}", err=True)


def _tabulate(score: "Scorecard") -> str:
    result, lowest = score.result, score.lowest_kept
    figures = {
        "Precision": result.precision,
        "Recall": result.recall,
        "F1": result.f1,
        "Median IoU": result.iou,
    }
    if all((pair.truth.moving >= 0).all() and (pair.found.moving >= 0).all() for pair in score.pairs):
        figures["Moving right"] = result.moving_right
    cut = f" (the run kept scores from {lowest:g}; use --min-score 0.01 for all)" if lowest else ""
    return "\n".join(
        [
            f"\nAt score 0.5: {result.hits} of {result.truths} found, {result.false_alarms} false alarms",
            *(f"  {name:<13} {value:.3f}" for name, value in figures.items()),
            f"Over all scores{cut}:",
            f"  {'AP':<13} {result.ap:.3f}",
            f"  {'Best F1':<13} {result.best_f1:.3f}",
        ]
    )
