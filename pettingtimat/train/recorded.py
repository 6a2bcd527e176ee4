"""Recorded steps as a network reads them: offline, what a rollout is online."""

from collections.abc import Sequence

import numpy as np

from ..data.episodes import Episodes
from ..data.pool import Window
from ..model.frame import Frame, Stretch, Trail, targets_of
from ..model.network import Network


def recorded_stretch(windows: Sequence[Window], length: int, network: Network) -> Stretch:
    """The frames that an actor would have seen, in `windows` and before them. Any memory starts empty."""
    earlier = network.earlier + 1  # one step more, for the first frame's last action
    wanted = np.array([first for _, first in windows])[:, None] + np.arange(-earlier, length)
    steps = wanted.clip(0, np.array([len(block) - 1 for block, _ in windows])[:, None])
    taken = Episodes.joined([block.take(some) for (block, _), some in zip(windows, steps, strict=True)])
    view, actions = taken.view(), taken.actions
    view.alive[(wanted != steps).ravel()] = False
    # The windows lie end to end. Each one's first frame follows another's last, and is never read.
    trail = Trail.fresh(view.alive.shape, network.features, network.memory)
    trail.last_action[1:], trail.last_target[1:] = actions[:-1], targets_of(view.action_entity[:-1], actions[:-1])
    times = np.arange(1, len(taken))[:, None]
    trail.age[1:] = times - np.maximum.accumulate(np.where(view.alive[:-1] & ~taken.fresh[1:], 0, times))
    places = np.arange(len(taken)).reshape(steps.shape).T.copy()
    return Stretch(Frame.of(view, trail), places[1:earlier], places[earlier:], actions[places[earlier:].ravel()], None)
