"""Whole jobs: footage in, run folders out, with checkpoints."""
