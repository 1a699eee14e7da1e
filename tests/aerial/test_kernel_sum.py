import numpy as np
from numpy.testing import assert_allclose

from kernelsight import GMKLClassifier
from kernelsight.aerial.kernel_sum import KernelSum
from kernelsight.learning.rbf_machine import RBFMachine


def test_a_kernel_sum_equals_gmkl():
    random = np.random.default_rng(0)
    rows, mean, scale = random.normal(3, 2, (400, 6)), random.normal(3, 1, 6), random.uniform(1, 3, 6)
    rows[-1] = 1e4
    standard = (rows - mean) / scale
    gmkl = GMKLClassifier(C=1).fit(standard[:200], rows[:200, 0] > rows[:200, 1])
    decide = KernelSum(RBFMachine.from_state(gmkl.get_state()["machines"][0]), mean, scale)
    assert_allclose(decide(rows.astype(np.float32)), gmkl.decision_function(standard), atol=2e-3)
