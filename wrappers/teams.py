"""How the user splits agents into teams: by words that their ids begin with. This file imports no library."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from .errors import UsageError

ALL, EACH = "all", "each"
Teams: TypeAlias = str | list[list[str]]  # ALL, EACH, or the words of each team
_FORMS = "as in adversary,agent or eve,alice+bob; or each; or all; or in Python a list of lists of agents"


def parse_teams(given: Any) -> Teams:
    """From text, from lists of words or agents, from such lists by team name, or from a team for each agent."""
    if isinstance(given, str):
        if given.strip().lower() in (ALL, EACH):
            return given.strip().lower()
        given = [[word.strip() for word in team.split("+")] for team in given.split(",")]
    elif isinstance(given, Mapping):
        labels = list(given.values())
        if all(isinstance(label, list | tuple | set) for label in labels):
            given = labels
        else:
            given = [[agent for agent in given if given[agent] == label] for label in dict.fromkeys(labels)]
    if not isinstance(given, list | tuple) or not given:
        raise UsageError(f"teams are written {_FORMS}, not {given!r}")
    teams = [list(map(str, team)) if isinstance(team, list | tuple | set) else [str(team)] for team in given]
    words = [word for team in teams for word in team]
    if not (all(teams) and all(words)):
        raise UsageError(f"a team is empty in {teams}: teams are written {_FORMS}")
    if len(set(words)) < len(words):
        raise UsageError(f"{max(words, key=words.count)!r} is named twice in the teams {teams}")
    return [sorted(team) for team in teams]


def team_of(agent: Hashable, teams: Sequence[Sequence[str]]) -> int:
    """The team with the longest word that names `agent`. Without `teams`, all are in the first."""
    if not teams:
        return 0
    matches = [(len(word), team) for team, words in enumerate(teams) for word in words if names(word, agent)]
    if not matches:
        raise UsageError(f"the agent {agent!r} is in none of the teams {written(teams)}: add {stem(agent)} to one")
    return max(matches)[1]


def names(word: str, agent: Hashable) -> bool:
    """`agent` names agent_0 and agent1, but `agent_1` doesn't name agent_10. A * stands for anything."""
    text = str(agent)
    if not text.startswith(word):
        return "*" in word and fnmatchcase(text, word)
    joint = text[len(word) - 1 : len(word) + 1]
    return text == word or not (joint.isalpha() or joint.isdigit())


def stem(agent: Hashable) -> str:
    """An id without its number."""
    return re.sub(r"[\W_]*\d+\W*$", "", str(agent)) or str(agent)


def written(teams: Iterable[Iterable[str]]) -> str:
    return ",".join("+".join(words) for words in teams)
