"""The global state, for the critic."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ..contract import State, StateFeatures
from ..errors import UsageError
from ..watchdog import watched
from .agent import MISFIT
from .inputs import Inputs
from .leaves import leaves


class StateSpace:
    """Without a `space` there is no state. Beside entity observations, a two-dimensional one is entity rows."""

    def __init__(self, space: spaces.Space | None = None, beside_entities: bool = False) -> None:
        self.space, self.rows, width = space, 0, 0
        if beside_entities and isinstance(space, spaces.Box) and len(space.shape) == 2:
            self.rows, width = space.shape
        self.inputs = Inputs(() if space is None or self.rows else leaves(space))
        self.sizes = StateFeatures(self.inputs.size, width, self.inputs.picture)

    def blank(self, batch: int) -> State[np.ndarray]:
        return self.sizes.blank(batch, self.rows, np.uint8 if self.inputs.in_bytes else np.float32)

    def write(self, state: State[np.ndarray], rows: slice, env: Any) -> None:
        """Fill the `rows` that one environment has in a blank state."""
        if self.space is None:
            return
        value = env.state()
        try:
            if self.rows:
                state.rows[rows.start] = np.reshape(value, state.rows.shape[1:])
            else:
                self.inputs.write(value, state.features[rows.start], state.picture[rows.start])
        except MISFIT as error:
            raise UsageError(f"state() does not fit {self.space}: {error}. Keep its shape fixed") from error
        if rows.stop > rows.start + 1:
            for part in state:
                part[rows] = part[rows.start]


@watched
def space_of_state(env: Any) -> spaces.Space:
    """The space of `env.state()` as it is now. Wrappers often leave an array's declared shape out of date."""
    value, declared = env.state(), getattr(env, "state_space", None)
    if isinstance(declared, spaces.Space) and not isinstance(declared, spaces.Box):
        return declared
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it is a {type(value).__name__}, and no state_space describes it")
    if isinstance(declared, spaces.Box) and declared.shape == array.shape:
        return declared
    is_bytes = array.dtype == np.uint8
    return spaces.Box(0, 255, array.shape, np.uint8) if is_bytes else spaces.Box(-np.inf, np.inf, array.shape)
