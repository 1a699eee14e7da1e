"""Kernel machines and boosting as scikit-learn estimators. Nothing here knows about images."""
