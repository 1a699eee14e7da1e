"""Vehicles seen from above: registration, background, candidates and confirmation."""
