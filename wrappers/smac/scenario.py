"""Who fights whom, and where. Sizes, types and places may be ranges, drawn anew for each episode."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from .units import UnitType

MAX_SIDE = 128

Point = tuple[float, float]
Area = tuple[Point, Point]  # opposite corners; a fixed place has both the same


class Group(NamedTuple):
    kinds: tuple[UnitType, ...]  # each unit is one of these; none at all means a copy of the allies
    least: int
    most: int
    area: Area | None  # None: where the group before it stands


class Side(NamedTuple):
    slots: int  # the most units that it can have
    kinds: tuple[UnitType, ...]  # every type that it can have, by name


@dataclass(frozen=True)
class Scenario:
    name: str
    limit: int
    terrain: tuple[str, ...]  # the playable rows, north first
    ally_groups: tuple[Group, ...]
    enemy_groups: tuple[Group, ...]
    enemy_order: Literal["advance", "hunt", "hold"]
    advance_to: Area | None  # None: where the first allies start

    @cached_property
    def allies(self) -> Side:
        return _side(self.ally_groups)

    @cached_property
    def enemies(self) -> Side:
        mirror = Group(self.allies.kinds, 0, self.allies.slots, None)
        return _side(tuple(group if group.kinds else mirror for group in self.enemy_groups))

    @cached_property
    def lineup(self) -> list[UnitType] | None:
        """The unit type in each agent's slot, if it is the same in every episode."""
        if any(len(group.kinds) > 1 or group.least < group.most for group in self.ally_groups):
            return None
        return sorted(group.kinds[0] for group in self.ally_groups for _ in range(group.most))


def _side(groups: tuple[Group, ...]) -> Side:
    kinds = {kind for group in groups for kind in group.kinds}
    return Side(sum(group.most for group in groups), tuple(sorted(kinds)))
