"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RunFolder = Annotated[Path, typer.Argument(metavar="OUT", help="A folder that `kernelsight detect` wrote.")]
Out = Annotated[Path, typer.Option("--out", "-o", help="The folder for the results.")]
Fps = Annotated[float | None, typer.Option(help="Frames a second, in place of the frames' own times.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier command wrote there.")]
MovedInputs = Annotated[
    list[Path] | None,
    typer.Option("--input", help="The footage, if it has moved. Repeat it for several, in playing order."),
]
