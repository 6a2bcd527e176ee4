"""Make smac-base from nothing, by smac_base.toml, and measure it on SMAC's 23 maps in the simulator.

Teachers learn a few maps each, and one policy is pre-trained on their episodes. An interrupted run goes on when it is
run again.

    python benchmarks/make_smac_base.py --to pettingtimat/smac-base.safetensors
    python benchmarks/make_smac_base.py --measure smac-base
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import stages
from tables import print_table

import pettingtimat as pt
from pettingtimat.cli import as_command
from pettingtimat.cli.arguments import Parser
from pettingtimat.wrappers.smac.maps import standard_maps
from pettingtimat.wrappers.toml_file import read_toml

RECIPE = Path(__file__).with_name("smac_base.toml")
EPISODES, GOAL = 256, 0.8


def make(out: Path, each: stages.Each) -> Path:
    recipe = read_toml(RECIPE)
    teachers = each(
        [partial(stages.trained, out, _envs(row["maps"]), {"steps": row["steps"]}) for row in recipe["teachers"]]
    )
    lessons = {
        env: partial(stages.collected, out, teacher, env, recipe["collect"] | row.get("collect", {}))
        for row, teacher in zip(recipe["teachers"], teachers, strict=True)
        for env in _envs(row["maps"] + row.get("also_plays", []))
    }
    files = each(list(lessons.values()))
    (pretrained,) = each([partial(stages.pretrained, out, files, recipe["pretrain"])])
    costs = {"Teachers": teachers, "Pre-training": [pretrained]}
    rows = [[stage, *(f"{figure:,.0f}" for figure in stages.cost(runs))] for stage, runs in costs.items()]
    print_table(["Stage", "Steps", "Seconds"], rows)
    return Path(pretrained)


def measure(policy: Path | str, out: Path, each: stages.Each) -> None:
    seen, envs = {origin.name for origin in pt.load(policy).trained_on}, _envs(list(standard_maps()))
    results = each([partial(stages.evaluated, out, policy, env, {"episodes": EPISODES}) for env in envs])
    rows = [
        [env, "yes" if env in seen else "no", f"{result['win_rate']:.0%}", f"{result['mean_return']:.1f}"]
        for env, result in zip(envs, results, strict=True)
    ]
    print_table(["Map (simulator)", "Trained on", "Win rate", "Return"], rows)
    print(f"It wins {GOAL:.0%} or more on {sum(result['win_rate'] >= GOAL for result in results)} of {len(envs)} maps.")


def _envs(maps: Sequence[str]) -> list[str]:
    return [f"smacsim/{name}" for name in maps]


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/smac-base"), help="the folder for all the stages")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--to", type=Path, metavar="FILE", help="also save the policy here")
    what.add_argument("--measure", metavar="POLICY", help="make nothing, and measure this policy")
    options = parser.parse_args(argv)
    with stages.side_by_side(None) as each:
        policy = options.measure or make(options.out, each)
        if options.to:
            pt.load(policy).save(options.to)
        measure(policy, options.out, each)


if __name__ == "__main__":
    sys.exit(as_command(Path(__file__).name, main))
