import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from kernelsight.analysis import packing
from kernelsight.analysis.hypotheses import HYPOTHESIS, WINDOW


def test_the_choice_is_feasible_and_close_to_the_integer_optimum():
    random, ratios = np.random.default_rng(0), []
    for _ in range(20):
        paths = np.zeros(40, HYPOTHESIS)
        paths["track"], paths["box"] = np.arange(40) // 5, -1
        paths["box"][:, -2:] = random.integers(-1, 8, (40, 2))
        paths["gain"] = random.uniform(1, 12, (40, WINDOW)) * (paths["box"] >= 0)
        share, claims, starts = packing.weigh(paths, np.full(WINDOW, 8))
        chosen, _ = packing.choose(paths, np.argsort(-share), share, claims, starts)

        owners = [paths["track"], paths["box"][:, -2], paths["box"][:, -1]]
        uses = np.vstack([owner == np.arange(8)[:, None] for owner in owners]).astype(float)
        score = paths["gain"].sum(1, dtype=float)
        best = milp(-score, constraints=LinearConstraint(uses, ub=1), integrality=1, bounds=Bounds(0, 1))
        assert (uses @ chosen).max() == 1
        ratios.append(score @ chosen / -best.fun)
    assert np.mean(ratios) > 0.95  # rounding loses a little where rivals are this dense
