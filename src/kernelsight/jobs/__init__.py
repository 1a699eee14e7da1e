"""Whole jobs: footage into run folders, with checkpoints, and files of boxes into scores."""
