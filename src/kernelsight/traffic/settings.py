"""The parts of adaptation, each of which can be turned off to measure what it gains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Adaptation:
    """The defaults are the product's. `PAPER` is the adaptation of Kembhavi et al., on our scan.

    Attributes
    ----------
    motion : use the background, as a kernel, in the scan and as a check on self-labels.
    sizes : learn vehicle size by position.
    tracks : let earlier frames weigh on a score, and teach only what has travelled.
    tune_scan : let the cheap stage learn too.
    entropy : choose background samples by positional entropy.
    learn_vehicles, learn_background : update those classes of the local classifier.
    weighting : "learned" kernel weights, "fixed" at their first values, or "uniform".
    capacity : samples in the local classifier.
    lifetime : seconds after which a sample is forgotten, as long as enough newer ones remain.
    """

    motion: bool = True
    sizes: bool = True
    tracks: bool = True
    tune_scan: bool = True
    entropy: bool = True
    learn_vehicles: bool = True
    learn_background: bool = True
    weighting: str = "learned"
    capacity: int = 700
    lifetime: float = 900.0


PAPER = Adaptation(motion=False, sizes=False, tracks=False, tune_scan=False)
