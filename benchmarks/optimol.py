"""An incremental topic model on geometric-blur words, in the style of OPTIMOL (Li et al., CVPR 2007).

As there, each class is a mixture of topics, a box is judged by its likelihood ratio against a fixed
background model, and of the accepted boxes only those of high topic entropy are learned from. The
topics are a fixed number, fitted by online EM, where OPTIMOL samples a hierarchical Dirichlet process.
"""

import numpy as np
from scipy.special import entr, expit

from kernelsight import Descriptors, Detections
from kernelsight.learning.calibration import fit_sigmoid
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.proposer import MOST_BOXES
from kernelsight.traffic.samples import cut_crops
from kernelsight.traffic.scenes import Scene, to_working_size

NEEDED = np.array(Descriptors.names) == "GB L0"
WORDS = Descriptors.slices[NEEDED.argmax()]
TOPICS = 10
WORD_PRIOR, TOPIC_PRIOR = 0.5, 0.1
ACCEPTED = 0.8


class Topics:
    """One class. `counts` has the expected count of each word in each topic."""

    def __init__(self, documents, random):
        self.counts = random.gamma(5, size=(TOPICS, documents.shape[1]))
        for _ in range(30):
            self.counts = self._expected_counts(documents)

    def explain(self, documents):
        """Each document's mixture of topics, and the chance of each word under it."""
        topics, mixtures = self._topics(), np.full((len(documents), TOPICS), 1 / TOPICS)
        for _ in range(10):
            mixtures = mixtures * ((documents / (mixtures @ topics)) @ topics.T) + TOPIC_PRIOR
            mixtures /= mixtures.sum(1, keepdims=True)
        return mixtures, mixtures @ topics

    def log_likelihood(self, documents):
        return (documents * np.log(self.explain(documents)[1])).sum(1)

    def learn_novel(self, documents):
        entropy = entr(self.explain(documents)[0]).sum(1)
        self.counts += self._expected_counts(documents[entropy >= np.median(entropy)])

    def _topics(self):
        smoothed = self.counts + WORD_PRIOR
        return smoothed / smoothed.sum(1, keepdims=True)

    def _expected_counts(self, documents):
        mixtures, chances = self.explain(documents)
        return self._topics() * (mixtures.T @ (documents / chances))


class Optimol:
    """Starts from generic samples, and judges the boxes that `model`'s cheap stage proposes."""

    def __init__(self, model, rows, labels):
        self.model, documents, random = model, rows[:, WORDS].astype(float), np.random.default_rng(0)
        self.background = Topics(documents[labels == BACKGROUND], random)
        self.classes = [Topics(documents[labels == name], random) for name in model.class_names]
        self.slope, self.offset = fit_sigmoid(self._ratios(documents).max(1), labels != BACKGROUND)

    def detect(self, frames):
        return Detections.concatenate([self._search_and_learn(frame) for frame in frames])

    def _ratios(self, documents):
        by_class = np.column_stack([topics.log_likelihood(documents) for topics in self.classes])
        return by_class - self.background.log_likelihood(documents)[:, None]

    def _search_and_learn(self, frame):
        image, scale = to_working_size(frame.read())
        scene, model = Scene(image), self.model
        boxes = model.proposer.propose(scene.pyramid, scene.shape, MOST_BOXES).boxes
        documents = model.descriptors.transform(cut_crops(scene, boxes), NEEDED)[:, WORDS].astype(float)
        ratios = self._ratios(documents)
        scores = expit(xyxy.discount_nested(boxes, self.slope * ratios.max(1) + self.offset))
        class_id = ratios.argmax(1)
        for number in np.unique(class_id[scores > ACCEPTED]):
            self.classes[number].learn_novel(documents[(scores > ACCEPTED) & (class_id == number)])
        boxes = boxes / np.tile(scale, 2)
        return Detections(
            boxes, confidence=scores, class_id=class_id, class_names=model.class_names, frame=frame.index
        )
