from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from kernelsight.traffic.journal import Journal
from kernelsight.traffic.local_classifier import LocalClassifier
from kernelsight.traffic.settings import Adaptation


def feed(model, settings, times):
    """Updates a classifier with eight samples at each time, and yields it."""
    local = LocalClassifier.start(
        replace(model, seed_rows=model.seed_rows[:40], seed_labels=model.seed_labels[:40]), settings
    )
    random, labels = np.random.default_rng(0), np.repeat(["car", "background"], 4)
    for time in times:
        rows = random.integers(0, 3, (8, local.mkl.n_features_in_), np.uint8)
        local.update(rows, labels, random.uniform(0, 400, (8, 2)), np.full(8, float(time)), settings)
        assert len(local.mkl.sample_ids_) == len(local.times) == len(local.labels) == len(local.places)
        yield local


def test_the_size_stays_bounded_and_the_oldest_go_first(model):
    for local in feed(model, Adaptation(capacity=80), range(25)):
        assert len(local.times) <= 80
    assert_array_equal(local.times, np.repeat(range(15, 25), 8))


def test_samples_expire_once_newer_ones_can_take_their_place(model):
    settings = Adaptation(lifetime=100)
    *_, local = feed(model, settings, [*range(20), *range(1000, 1020)])
    assert local.times[np.isfinite(local.times)].min() == 1000


def test_a_long_quiet_spell_does_not_empty_the_classifier(model):
    *_, local = feed(model, Adaptation(lifetime=100), range(0, 30_000, 1000))
    assert (local.labels == "background").sum() >= 50 and (local.labels != "background").sum() >= 50


def test_entropy_spreads_background_samples():
    def cells_covered(by_entropy):
        random, held = np.random.default_rng(0), np.empty((0, 2))
        for _ in range(150):
            # Most false alarms come from one busy spot.
            places = np.where(
                random.random((6, 1)) < 0.8, random.normal(100, 8, (6, 2)), random.uniform(0, 480, (6, 2))
            )
            local = LocalClassifier(None, np.zeros(len(held)), held, np.full(len(held), "background"))
            held = np.vstack([held, places[local.entropy(places).argmax() if by_entropy else 0]])
        return len(np.unique(held // 60, axis=0))

    assert cells_covered(True) > 1.5 * cells_covered(False)


def test_the_journal_stays_small_and_covers_the_whole_run():
    journal = Journal()
    for frame in range(5000):
        journal.note_weights(frame, ["background", "car"], np.array([[0.25, 0.75]]))
        journal.note_patches(frame, ["car", "car", "background"], np.zeros((3, 4, 4, 3), np.uint8))
    for entries in journal.weights, journal.patches:
        frames = [entry["frame"] for entry in entries]
        assert len(frames) <= 200 and frames[0] == 0 and frames[-1] > 4800 and len(set(np.diff(frames))) == 1
    assert journal.weights[0]["by_class"] == {"car": [0.25, 0.75]}
    assert journal.patches[0]["labels"] == ["car", "background"] and len(journal.patches[0]["pixels"]) == 2
