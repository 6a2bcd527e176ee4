"""Pre-train on a few maps, and play others with no further training: the paper's Table 1, and Marine-Hard.

It trains a teacher on the source maps, collects its episodes, pre-trains on them and evaluates. An interrupted run goes
on when it is run again. Results on smacsim/ maps are the built-in simulator's, not StarCraft II's.

    python benchmarks/offline_transfer.py
    python benchmarks/offline_transfer.py --suite table-1 --family smac
    python benchmarks/offline_transfer.py --sources 3m 8m --unseen 5m 7m_vs_8m --config quick.toml
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import stages
from transfer.options import Options, Suite, parse
from transfer.report import Results, as_markdown

from pettingtimat.atomic import write_atomically
from pettingtimat.cli import as_command
from pettingtimat.settings import DETERMINISTIC, ModelSettings


def transfer(argv: Sequence[str] | None = None) -> None:
    suites, options = parse(argv, __doc__)
    out = Path(options.out).expanduser()
    # A game is a process of its own, and needs the other cores.
    has_game = any(name.startswith("smac/") for suite in suites for name in (*suite.sources, *suite.unseen))
    with stages.side_by_side(options.jobs or (1 if has_game else None)) as each:
        teachers = each([partial(stages.trained, out, suite.sources, suite.stages["teacher"]) for suite in suites])
        every = [_results(*pair, options, out, each) for pair in zip(suites, teachers, strict=True)]
    print(text := "\n".join(as_markdown(*pair, options) for pair in zip(suites, every, strict=True)))
    write_atomically(out / "results.md", text.encode())


def _results(suite: Suite, teacher: Path, options: Options, out: Path, each: stages.Each) -> Results:
    files = each([partial(stages.collected, out, teacher, env, suite.stages["collect"]) for env in suite.sources])
    chosen, maps = suite.stages["pretrain"], [*suite.sources, *suite.unseen]
    contexts = dict.fromkeys([chosen.get("context", ModelSettings.context), *[1] * options.ablate])
    runs = [chosen | {"context": context, "seed": seed} for context in contexts for seed in range(options.seeds)]
    policies = each([partial(stages.pretrained, out, files, run) for run in runs])

    def played(policy: Path, seed: int, deterministic: bool = options.deterministic) -> dict[str, dict]:
        how = {"episodes": options.episodes, "deterministic": deterministic, "seed": seed}
        return dict(zip(maps, each([partial(stages.evaluated, out, policy, env, how) for env in maps]), strict=True))

    students: dict[int, list] = {context: [] for context in contexts}
    for run, policy in zip(runs, policies, strict=True):
        students[run["context"]].append(played(policy, run["seed"]))
    as_collected = suite.stages["collect"].get("deterministic", DETERMINISTIC)
    return Results(played(teacher, 0, as_collected), students, stages.cost([teacher]))


if __name__ == "__main__":
    sys.exit(as_command(Path(__file__).name, transfer))
