"""Agents that were trained in StarCraft II, playing the simulator."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pettingtimat.wrappers.smac.maps import find_scenario
from pettingtimat.wrappers.smac.sim.battles import Battles


class Outcome(NamedTuple):
    win_rate: float
    mean_return: float
    mean_length: float


class RecurrentAgent(nn.Module):
    """pymarl's agent network, shared by the team."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        weights = load_file(file)
        width, inputs = weights["fc1.weight"].shape
        self.fc1 = nn.Linear(inputs, width)
        self.rnn = nn.GRUCell(width, width)
        self.fc2 = nn.Linear(width, len(weights["fc2.bias"]))
        self.load_state_dict(weights)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.rnn(self.fc1(inputs).relu().flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
        return self.fc2(memory), memory


def listed_agents(data: Path) -> list[dict[str, Any]]:
    return json.loads((data / "real/policies/index.json").read_text(encoding="utf-8"))


@torch.inference_mode()
def play(data: Path, entry: dict[str, Any], episodes: int, seed: int) -> Outcome:
    """Greedy play, one episode in each of `episodes` battles."""
    agent = RecurrentAgent(data / f"real/policies/{entry['name']}.safetensors")
    battles = Battles(find_scenario(entry["map"]), np.random.SeedSequence(seed).generate_state(episodes))
    battles.restart(np.ones(episodes, bool))
    team, choices = battles.layout.allies, battles.layout.actions
    memory = torch.zeros(episodes, team, agent.rnn.hidden_size)
    last = torch.zeros(episodes, team, choices * entry["last_action"])
    playing, totals = np.arange(episodes), np.zeros((3, episodes))
    while len(playing):
        flat = battles.observe(playing)
        inputs = [torch.from_numpy(flat.observations), last, torch.eye(team).expand(len(playing), -1, -1)]
        values, memory = agent(torch.cat(inputs, -1), memory)
        chosen = values.masked_fill(~torch.from_numpy(flat.masks), -torch.inf).argmax(-1)
        last = torch.eye(choices)[chosen][..., : last.shape[-1]]
        actions = np.zeros((episodes, team), np.int64)
        actions[playing] = chosen.numpy()
        battles.step(actions)
        outcomes = battles.outcomes[playing]
        totals[:, playing] += outcomes["won"], outcomes["reward"], np.ones(len(playing))
        goes_on = ~outcomes["over"]
        playing, memory, last = playing[goes_on], memory[goes_on], last[goes_on]
    return Outcome(*totals.mean(1))
