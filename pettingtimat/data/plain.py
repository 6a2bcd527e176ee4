"""A log that is not SMAC's, read as plain vectors."""

import numpy as np
from gymnasium import spaces

from ..wrappers.limits import MAX_AGENTS, refuse_over
from ..wrappers.origin import Origin
from ..wrappers.roster import Roster
from ..wrappers.spaces.agent import AgentSpaces
from .dataset import Arrays, Dataset, Log
from .episodes import Episodes
from .logged import logged_episodes


def as_plain(log: Log, sample: Arrays) -> Dataset:
    """Continuous actions are taken to lie in [-1, 1], as MAMuJoCo's do."""
    action: spaces.Space
    if sample.masks is not None:
        action = spaces.Discrete(sample.masks.shape[-1])
    elif sample.actions.dtype.kind == "f":
        action = spaces.Box(-1, 1, sample.actions.shape[2:] or (1,), np.float32)
    else:
        action = spaces.Discrete(1 + max(int(log.read(block).actions.max(initial=0)) for block in log.index.blocks))
    refuse_over(MAX_AGENTS, sample.observations.shape[1], f"agents in {log.path}")
    widths = [np.count_nonzero(~np.isneginf(seen)) for seen in sample.observations[0]]  # OG-MARL pads with -inf
    each = (AgentSpaces(spaces.Box(-np.inf, np.inf, (width,), np.float32), action) for width in widths)
    roster = Roster({f"agent_{slot}": member for slot, member in enumerate(each)})

    def read(block: range) -> Episodes:
        seen, actions, masks = log.read(block)
        everyone = np.ones(seen.shape[:2], bool)
        return logged_episodes(roster, seen, actions, masks, everyone, log.index.numbers(block), log.path)

    # As in 2halfcheetah.vlt/Good, the folder above names the task.
    origin = Origin(log.path.resolve().parent.name, guessed_bounds=isinstance(action, spaces.Box))
    return Dataset(log.path, log.format, roster, origin, None, log.index, read)
