"""Vehicles seen by a fixed camera: a global detector, and a local one that teaches itself."""
