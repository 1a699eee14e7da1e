"""What follows detection, for both kinds of footage."""
