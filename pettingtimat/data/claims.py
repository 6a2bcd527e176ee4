"""Refusing a file whose header claims more than it can hold, or than memory can, before any of it is read."""

from ..wrappers.errors import UsageError

MAX_INFLATION = 2000  # gzip can't pass 1,032
MAX_READ = 4 * 2**30  # bytes, of an episode or an array that is read at once
_SMALL = 2**24


def refuse_inflated(what: object, claimed: int, stored: int) -> None:
    if claimed > max(MAX_INFLATION * stored, _SMALL):
        raise UsageError(
            f"{what} claims {claimed:,} bytes and holds {stored:,}, past the limit of {MAX_INFLATION:,} to one: "
            "it is damaged, or was never filled"
        )


def refuse_huge(what: object, claimed: float) -> None:
    if claimed > MAX_READ:
        raise UsageError(f"{what} takes {claimed:,.0f} bytes, and the limit is {MAX_READ:,}: split it")
