"""`kernelsight train`: labelled data in, a model file out."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelsight.cli.display import showing_progress
from kernelsight.cli.options import Overwrite

app = typer.Typer(no_args_is_help=True, help="Train a model on your own labelled data.")

ModelOut = Annotated[Path, typer.Option("--out", "-o", help="The model file to write.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed and data give the same model.")]

_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "ap": "AP",
    "iou": "IoU",
    "truths": "Boxes",
}


@app.command()
def aerial(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...", help="Clips with truth.csv, or COCO, YOLO, Pascal VOC or MOT data sets."
        ),
    ],
    out: ModelOut,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the aerial detector on labelled clips."""
    from kernelsight.aerial.training import train_aerial

    _train("aerial", train_aerial, data, out, seed, overwrite)


@app.command()
def traffic(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...",
            help="Folders of class folders (car, background, ...), clips with truth.csv, or COCO, YOLO, "
            "Pascal VOC or MOT data sets.",
        ),
    ],
    out: ModelOut,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the traffic detector on crops, on labelled clips, or on both."""
    from kernelsight.traffic.training import train_traffic

    _train("traffic", train_traffic, data, out, seed, overwrite)


def _train(
    scene: str, train: Callable[..., Any], data: list[Path], out: Path, seed: int, overwrite: bool
) -> None:
    from kernelsight.analysis.evaluation import Review
    from kernelsight.io.atomic import check_target
    from kernelsight.report.review import write_review

    check_target(out, overwrite)
    page = out.with_name(f"{out.stem}.validation.html")
    check_target(page, overwrite)
    reviews: list[Review] = []
    with showing_progress() as progress:
        model = train(*data, seed=seed, progress=progress, review=reviews.append)
    model.save(out)
    _print_validation(model.card["validation"])
    typer.echo(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). Use it with: detect {scene} --model {out}")
    write_review(page, reviews[0], f"Validation of {out.name}")
    typer.echo(f"Its curves and worst errors: {page}")


def _print_validation(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("Left out", *_COLUMNS.values(), title="Validation on data left out of training")
    for row in rows:
        table.add_row(Text(row["left_out"]), *(str(row.get(name, "")) for name in _COLUMNS))
    Console().print(table)
