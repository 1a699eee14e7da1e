"""Frames, labels, model files and results."""
