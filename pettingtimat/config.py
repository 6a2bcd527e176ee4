"""Settings files: the user's `--config`, and the one that a run keeps."""

import tomllib
from pathlib import Path
from typing import Any

from .wrappers.errors import UsageError

SETTINGS_FILE = "settings.toml"


def read_config(path: Path) -> dict[str, Any]:
    """Keys may be spelled as flags are, with hyphens."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from error
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UsageError(f"{path} gives one setting twice, once with hyphens and once with underscores")
    return values
