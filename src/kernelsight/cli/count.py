"""`kernelsight count`: a run folder and lines in, counts and a report out."""

from typing import TYPE_CHECKING, Annotated

import typer

from kernelsight.cli.options import Fps, RunFolder
from kernelsight.errors import InputError

if TYPE_CHECKING:
    from kernelsight.analysis.counting import Counts


def count(
    out: RunFolder,
    line: Annotated[
        list[str],
        typer.Option(
            metavar="NAME:X1,Y1,X2,Y2", help="A counting line in frame 0's pixels. Repeat for more."
        ),
    ],
    interval: Annotated[str | None, typer.Option(help="Such as 30s, 15m or 1h. By default 15m.")] = None,
    start_time: Annotated[
        str | None, typer.Option(help='The clock time of the first frame: "2026-05-04 07:30" or 07:30.')
    ] = None,
    fps: Fps = None,
    ground_resolution: Annotated[
        float | None,
        typer.Option(
            metavar="METRES",
            help="The size of a pixel, for speeds seen from above. By default the georeference's.",
        ),
    ] = None,
    ground_point: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X,Y:GX,GY", help="A point on the road, in pixels and in metres. Give four, for speeds."
        ),
    ] = None,
) -> None:
    """Count the vehicles that cross lines, by direction, class and interval."""
    from kernelsight.analysis import counting

    counted = counting.count(
        out,
        line,
        interval=interval,
        start_time=start_time,
        fps=fps,
        ground_resolution=ground_resolution,
        ground_points=[_parse_point(text) for text in ground_point] if ground_point else None,
    )
    typer.echo(_totals(counted))
    for note in counted.notes:
        typer.echo(f"Warning: {note}", err=True)
    typer.echo(f"Counts: {out / 'counts.csv'}")

    from kernelsight.report.run_page import write_report

    write_report(out)
    typer.echo(f"Report: {out / 'report.html'}")


def _parse_point(text: str) -> list[float]:
    try:
        (x, y), (ground_x, ground_y) = (map(float, half.split(",")) for half in text.split(":"))
    except ValueError:
        raise InputError(
            f"The ground point {text!r} is not X,Y:GX,GY. Write pixels, then metres: 212,340:0,7.5."
        ) from None
    return [x, y, ground_x, ground_y]


def _totals(counted: "Counts") -> str:
    ways = ["line", "direction"]
    table = counted.counts.pivot_table("count", ways, "label", aggfunc="sum", sort=False)
    table.insert(len(table.columns), "total", table.sum(axis=1), allow_duplicates=True)
    if counted.crossings["speed_kmh"].notna().any():
        table["median km/h"] = counted.crossings.groupby(ways)["speed_kmh"].median().round(1)
    return table.reset_index(allow_duplicates=True).to_string(index=False, na_rep="")
