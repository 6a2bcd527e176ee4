"""Train TIMAT, MAT, MAPPO and MaskablePPO on the same tasks, cores and seeds, and see which learns sooner.

With no arguments it takes about twelve minutes on two cores. An interrupted comparison goes on when run again.
Results on smacsim/ maps are the built-in simulator's, not StarCraft II's.

    python benchmarks/compare_mappo_mat.py
    python benchmarks/compare_mappo_mat.py --env smacsim/2s3z mpe/simple_spread-v4 --seeds 3 --minutes 5
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from comparison.figure import draw
from comparison.jobs import Jobs
from comparison.options import parse
from comparison.plan import in_order, plan
from comparison.report import as_csv, as_markdown, results_of

from pettingtimat.atomic import write_atomically
from pettingtimat.cli import as_command


def compare(argv: Sequence[str] | None = None) -> int:
    request = parse(argv, __doc__)
    contests, out = plan(request), Path(request.options.out).expanduser()
    failures = Jobs(in_order(contests)).run()
    every = [results_of(contest, request.options.threshold) for contest in contests]
    print(text := as_markdown(every))
    if drawn := [results for results in every if results.entries]:
        files = {"results.md": text.encode(), "curves.csv": as_csv(every).encode(), "figure.png": draw(drawn)}
        for name, data in files.items():
            write_atomically(out / name, data)
        print(f"Wrote {', '.join(files)} in {out}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(as_command(Path(__file__).name, compare))
