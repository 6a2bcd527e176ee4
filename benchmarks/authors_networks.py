"""Are the baselines as large as their authors' networks, and as fast? Results are on the simulator's observations.

It needs clones of PKU-MARL/Multi-Agent-Transformer and marlbenchmark/on-policy, and none of their dependencies.
Their networks get the same inputs as ours, all of torch's threads or one, and no rollout buffer to pay for.

    python benchmarks/authors_networks.py path/to/Multi-Agent-Transformer path/to/on-policy
"""

import argparse
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
import workloads
from contest import alternately
from gymnasium import spaces
from tables import print_table
from torch import Tensor, nn

import pettingtimat as pt
from pettingtimat.baselines.flat import input_size
from pettingtimat.baselines.mappo import MappoNetwork
from pettingtimat.policy import Policy
from pettingtimat.train.cpu import keep_freed_memory, one_torch_thread

_CHUNK = MappoNetwork.stretch  # steps that MAPPO's GRU trains on


class Theirs(NamedTuple):
    network: nn.Module
    act: Callable[[int], Callable[[], object]]  # for a batch of this size
    loss: Callable[[], Tensor]  # of one minibatch


def their_module(clone: Path, name: str) -> Any:
    """Without the package's own `__init__`, which imports every environment that they have."""
    package = sys.modules.setdefault(root := name.partition(".")[0], ModuleType(root))
    package.__path__ = [str(clone / root)]
    return import_module(name)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def total(outputs: tuple[Tensor, ...]) -> Tensor:
    return torch.stack([each.mean() for each in outputs]).sum()


def their_mat(clone: Path, ours: Policy) -> Theirs:
    agents, actions, inputs = ours.spec.agents, ours.spec.actions, input_size(ours.spec)
    kind = their_module(clone, "mat.algorithms.mat.algorithm.ma_transformer").MultiAgentTransformer
    network = kind(1, inputs, actions, agents, n_block=1, n_embd=64, n_head=1)

    def act(batch: int) -> Callable[[], object]:
        seen, legal = noise(batch, agents, inputs), noise(batch, agents, actions) + 1
        return lambda: network.get_actions(seen, seen, legal)

    seen, legal = (noise(workloads.UPDATE_BATCH, agents, size) + 1 for size in (inputs, actions))
    return Theirs(network, act, lambda: total(network(seen, seen, legal[..., :1], legal)))


def their_mappo(clone: Path, ours: Policy) -> Theirs:
    assert ours.state_features is not None
    agents, actions, inputs = ours.spec.agents, ours.spec.actions, input_size(ours.spec)
    sizes = inputs + ours.state_features.features, inputs
    settings = their_module(clone, "onpolicy.config").get_config().parse_args(["--algorithm_name", "rmappo"])
    kind = their_module(clone, "onpolicy.algorithms.r_mappo.algorithm.rMAPPOPolicy").R_MAPPOPolicy
    policy = kind(settings, *(spaces.Box(0, 1, (size,)) for size in sizes[::-1]), spaces.Discrete(actions))

    def arrays(rows: int, chunk: int = 1) -> list[np.ndarray]:
        continues = (noise(rows, 1) > 0.03).astype(np.float32)
        memory = noise(rows // chunk, 1, 64)
        return [*(noise(rows, size) for size in sizes), memory, memory, continues, noise(rows, actions) + 1]

    def act(batch: int) -> Callable[[], object]:
        _, seen, memory, _, continues, legal = arrays(batch * agents)
        return lambda: policy.act(seen, memory, continues, legal)

    *seen, continues, legal = arrays(workloads.UPDATE_BATCH * agents, _CHUNK)
    scored = *seen, np.zeros_like(continues), continues, legal
    network = nn.ModuleList([policy.actor, policy.critic])
    return Theirs(network, act, lambda: total(policy.evaluate_actions(*scored)))


def timed(call: Callable[[], object], samples: int, calls: int) -> workloads.Speed:
    def speed() -> float:
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return samples * calls / (time.perf_counter() - began)

    call()
    return speed


def rows_for(ours: Policy, task: str, build: Callable[[Policy], Theirs], seconds: float) -> list[list[object]]:
    our_update = workloads.updating(ours, task, "cpu")
    theirs = build(ours)
    adam = torch.optim.Adam(theirs.network.parameters())

    def their_update() -> None:
        adam.zero_grad()
        theirs.loss().backward()
        nn.utils.clip_grad_norm_(theirs.network.parameters(), 10)
        adam.step()

    figures = {
        "Update, samples/s": alternately({0: our_update, 1: timed(their_update, workloads.UPDATE_BATCH, 2)}, seconds)
    }
    used = sum(weights.numel() for weights in theirs.network.parameters() if weights.grad is not None)
    figures = {"Weights in use": {0: sum(weights.numel() for weights in ours.parameters()), 1: used}, **figures}
    for batch in (1, 32, 256):
        their_speed = timed(torch.no_grad()(theirs.act(batch)), batch, 4)
        mine = [workloads.acting(ours, task, batch, torch_threads) for torch_threads in (False, True)]
        speeds = alternately(dict(enumerate([*mine, their_speed, one_torch_thread()(their_speed)])), seconds / 3)
        figures[f"Acting, batch {batch}, steps/s"] = {0: max(speeds[0], speeds[1]), 1: max(speeds[2], speeds[3])}
    label = [ours.algo.upper(), task]
    return [
        [*label, name, f"{two[0]:,.0f}", f"{two[1]:,.0f}", f"{two[0] / two[1]:.2f}"] for name, two in figures.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mat", type=Path)
    parser.add_argument("mappo", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["smacsim/5m_vs_6m", "smacsim/27m_vs_30m"])
    parser.add_argument("--seconds", type=float, default=6)
    options, rows = parser.parse_args(), []
    keep_freed_memory()
    for task in options.tasks:
        rows += rows_for(pt.MAT(task), task, lambda ours: their_mat(options.mat, ours), options.seconds)
        rows += rows_for(pt.MAPPO(task), task, lambda ours: their_mappo(options.mappo, ours), options.seconds)
    print_table(["Baseline", "Task", "Figure", "Ours", "Theirs", "Ours / theirs"], rows)


if __name__ == "__main__":
    main()
