from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight.learning.gmkl import GMKLClassifier


@parametrize_with_checks([GMKLClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
