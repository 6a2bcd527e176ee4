"""The largest sizes that are taken from an environment or a file. Larger ones are refused before memory is spent."""

from .errors import UsageError

MAX_AGENTS = MAX_ENTITIES = 4096
MAX_FEATURES = 20_000  # of an observation, besides its images
MAX_OPTIONS = 100_000  # of an action
MAX_VALUES = 2**27  # in one step of one environment, and in the bounds of its distinct spaces
HEADROOM = 2  # for the agents and spaces that random play did not happen to show


def refuse_over(limit: int, size: int, what: str) -> None:
    if not 0 <= size <= limit:
        raise UsageError(f"there are {size:,} {what}, and the limit is {limit:,}")
