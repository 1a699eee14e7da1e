"""How long jobs report their progress."""

from collections.abc import Callable

# Called with the step now under way, and the share of the whole job that is done.
Progress = Callable[[str, float], None]


def silent(step: str, done: float) -> None:
    """Report nothing."""


def part_of(progress: Progress, prefix: str, start: float, end: float) -> Progress:
    """For a job that takes the span from `start` to `end` of a larger one."""
    return lambda step, done: progress(f"{prefix}{step}", start + done * (end - start))
