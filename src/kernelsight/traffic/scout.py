"""The first half of the work on a frame: its background, its pyramid and its proposals.

The scout works on one frame while the learner finishes the frame before. So it hears the learner's
feedback one frame late, and does so too when they take turns, which makes the results the same.
"""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from kernelsight.state import State
from kernelsight.traffic.background import Background
from kernelsight.traffic.local_scan import LocalScan
from kernelsight.traffic.proposer import MOST_BOXES, Proposals, Proposer
from kernelsight.traffic.scenes import Scene

# A self-taught scan that knows the view puts nearly every vehicle above these log odds.
_LEAST_TUNED_ODDS = 0.0


@dataclass(frozen=True)
class Glimpse:
    """What the scout saw.

    Attributes
    ----------
    change : how much each cell differs from the background.
    number : counts the frames that the scout has seen, and `view` the cuts between them.
    time, elapsed : the scout's own clock in seconds, and its step from the frame before.
    is_strange : whether the frame shows something else than the view, such as a flash.
    transform : from this frame to the recording's first.
    """

    scene: Scene
    proposals: Proposals
    change: np.ndarray
    number: int
    view: int
    time: float
    elapsed: float
    is_strange: bool
    transform: np.ndarray


@dataclass
class Feedback:
    """What the learner made of a frame.

    Attributes
    ----------
    knows_view : whether the scan has taught itself enough to be trusted.
    expected : where its slow tracks should be two frames later.
    sizes : the plane of usual vehicle sizes, once it is known.
    grey, passing : the frame, if the background may learn from it, and the vehicles to leave out.
    examples, steps : for the local scan to remember, and how long it is to practise.
    """

    view: int = 0
    time: float = 0.0
    has_teacher: bool = False
    knows_view: bool = False
    expected: np.ndarray | None = None
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))
    grey: np.ndarray | None = None
    passing: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    examples: list[list[np.ndarray]] = field(default_factory=list)
    steps: int = 0


class Scout:
    def __init__(self, start: Proposer) -> None:
        self._start = start
        self.background, self.scan = Background(), LocalScan(start)
        self._number, self._view, self._time = 0, 0, 0.0
        self._feedback = [Feedback(), Feedback()]  # on the last even frame, and the last odd one

    def tell(self, glimpse: Glimpse, feedback: Feedback) -> None:
        """May be called while `glimpse` works on the next frame, but must come before the one after."""
        self._feedback[glimpse.number % 2] = feedback

    def glimpse(self, scene: Scene, elapsed: float, motion: bool, begins_recording: bool) -> Glimpse:
        self._number, self._time, background = self._number + 1, self._time + elapsed, self.background
        heard, random = self._feedback[self._number % 2], np.random.default_rng([self._number, 1])
        if heard.view == self._view and heard.grey is not None:
            background.update(heard.grey, heard.passing, heard.time)
        behind = background.behind(scene.grey)
        if background.median is None:
            background.update(scene.grey, np.empty((0, 4)), self._time)
            self._view += 1
            # Self-taught lessons of another view or light mislead more than they help.
            if self.scan.has_learned and not heard.has_teacher:
                self.scan = LocalScan(self._start)
        if begins_recording:
            background.transform = np.eye(3)
        if heard.view != self._view:
            heard = Feedback()
        self.scan.learn(heard.examples, heard.steps, heard.has_teacher, random)
        scene = scene.against(behind) if motion else scene
        least_odds = _LEAST_TUNED_ODDS if heard.knows_view else -np.inf
        proposals = self.scan.proposer.propose(
            scene.pyramid, scene.shape, MOST_BOXES, heard.expected, heard.sizes, least_odds
        )
        place = self._number, self._view, self._time, elapsed
        return Glimpse(
            scene, proposals, scene.pyramid.change(), *place, background.is_strange, background.transform
        )

    def get_state(self) -> State:
        return {
            "background": self.background.get_state(),
            "scan": self.scan.get_state(),
            "place": [self._number, self._view, self._time],
            "feedback": [deepcopy(vars(each)) for each in self._feedback],
        }

    def set_state(self, state: State) -> None:
        self.background = Background.from_state(state["background"])
        self.scan.set_state(state["scan"])
        self._number, self._view, self._time = state["place"]
        self._feedback = [Feedback(**each) for each in state["feedback"]]
