"""Reading the TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from .errors import UsageError

MAX_BYTES = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    """Keys at the top may be spelled as flags are, with hyphens."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a TOML file")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from error
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UsageError(f"{path} gives one key twice, once with hyphens and once with underscores")
    return values
