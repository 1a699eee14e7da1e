"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kernelsight.progress import Progress


@contextmanager
def showing_progress() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)

        def report(step: str, done: float) -> None:
            if not console.is_terminal and step != bar.tasks[0].description:
                print(f"[{done:4.0%}] {step}", file=sys.stderr, flush=True)
            bar.update(task, description=step, completed=done)

        yield report
