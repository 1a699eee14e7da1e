"""Image descriptors: arrays to arrays."""
