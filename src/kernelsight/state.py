"""The form in which models and detectors are saved."""

from typing import Any

# Nested dicts and lists whose leaves are numeric arrays or JSON values. Objects that can be saved
# have `get_state() -> State` and a class method `from_state(state)`.
State = dict[str, Any]
