"""The form in which models and detectors are saved."""

from copy import deepcopy
from typing import Any, Self

# Nested dicts and lists whose leaves are numeric arrays or JSON values. Objects that can be saved
# have `get_state() -> State` and a class method `from_state(state)`.
State = dict[str, Any]


class Plain:
    """For classes whose attributes are all arrays or JSON values, and which take no arguments."""

    def get_state(self) -> State:
        return {name.lstrip("_"): deepcopy(value) for name, value in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        restored = cls()
        vars(restored).update({name: deepcopy(state[name.lstrip("_")]) for name in vars(restored)})
        return restored
