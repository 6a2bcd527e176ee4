"""What a policy learns from, and whether several such things go together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from gymnasium.spaces import Box

from .wrappers.contract import Features, TeamSpec
from .wrappers.errors import UsageError
from .wrappers.origin import LAYOUT_VERSION, Origin
from .wrappers.recipe import Recipe
from .wrappers.roster import Roster, largest


class Source(Protocol):
    """An environment's `Task`, or a `Dataset`."""

    @property
    def roster(self) -> Roster: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def storable_recipe(self) -> Recipe | None: ...


def spec_for(sources: Sequence[Source]) -> TeamSpec:
    """The first one's, with room for the features of all."""
    specs = [source.roster.spec for source in sources]
    features = largest(spec.features for spec in specs)
    for source, spec in zip(sources, specs, strict=True):
        if not room_for(features, spec):
            raise UsageError(
                f"one policy can't serve {source.origin.name} and the others: all must have the same kinds of input "
                "(entities, pictures) and of action (aimed, continuous)"
            )
    return replace(specs[0], features=features)


def room_for(features: Features, spec: TeamSpec) -> bool:
    """Whether padding turns the features of `spec` into these."""
    own = spec.features

    def kinds(each: Features) -> tuple[bool, ...]:
        return bool(each.entity), any(each.picture), bool(each.controls)

    keeps_targets = not spec.aims or own.plain_actions in (features.plain_actions, spec.actions)
    return largest([features, own]) == features and kinds(features) == kinds(own) and keeps_targets


def needs_room(sources: Sequence[Source], features: Features) -> bool:
    return any(largest(each.features for each in source.roster.members.values()) != features for source in sources)


def mismatches(origins: Sequence[Origin], roster: Roster) -> Iterator[str]:
    """What to tell a user who mixes these, to play `roster`. Raises if features or actions mean different things."""
    if any(origin.guessed_bounds for origin in origins):
        for space in (member.action for member in roster.members.values()):
            if isinstance(space, Box) and ((space.low != -1) | (space.high != 1)).any():
                raise UsageError(
                    f"the logged actions were taken to lie in [-1, 1], and here they lie in {space}: "
                    "give the arrays and that action_space to pt.write_dataset, and pre-train on its file"
                )
    battles = [origin for origin in origins if origin.layout is not None]
    for origin in battles:
        if origin.layout != LAYOUT_VERSION:
            raise UsageError(
                f"{origin.name} was seen in version {origin.layout} of the SMAC features, and this release has version "
                f"{LAYOUT_VERSION}: use the release that it came from, or collect and train again"
            )
    examples = {origin.make: origin.name for origin in reversed(battles)}
    if len(examples) > 1:
        each = (f"{name} from {make}" for make, name in examples.items())
        yield f"battles of different makes meet here: {'; '.join(each)}"
