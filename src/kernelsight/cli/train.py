"""`kernelsight train`: labelled data in, a model file out."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kernelsight.cli.detect import Overwrite
from kernelsight.cli.display import showing_progress
from kernelsight.errors import InputError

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
            metavar="DATA...", help="A folder with frames or a video and truth.csv, or a folder of those."
        ),
    ],
    out: ModelOut,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the aerial detector on labelled clips."""
    _check_target(out, overwrite)

    from kernelsight.aerial.training import train_aerial

    with showing_progress() as progress:
        model = train_aerial(*data, seed=seed, progress=progress)
    model.save(out)
    _print_validation(model.card["validation"])
    typer.echo(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). Use it with: detect aerial --model {out}")


def _check_target(out: Path, overwrite: bool) -> None:
    """Before minutes of training, not after."""
    from tempfile import TemporaryFile

    from kernelsight.io.atomic import explaining_write_errors

    if out.is_dir():
        raise InputError(f"{out} is a folder. Give -o a file name, such as {out / 'model.safetensors'}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another name, or replace it with --overwrite.")
    with explaining_write_errors(out):
        TemporaryFile(dir=next(folder for folder in out.absolute().parents if folder.exists())).close()


def _print_validation(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("Left out", *_COLUMNS.values(), title="Validation on data left out of training")
    for row in rows:
        table.add_row(Text(row["left_out"]), *(str(row.get(name, "")) for name in _COLUMNS))
    Console().print(table)
