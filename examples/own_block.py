"""Your own block: mean-field mixing across agents, in place of the Obs Encoder's attention."""

import torch
from torch import Tensor, nn

import pettingtimat as pt
from pettingtimat.model.lineup import Lineup


class MeanField(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.norm = nn.Linear(2 * width, width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, lineup: Lineup) -> Tensor:
        """(L, D) -> (L, D): a token for each living agent, team after team."""
        mean = lineup.teams.spread(lineup.teams.mean(tokens))
        return self.norm(tokens + self.mix(torch.cat([tokens, mean], -1)).relu())


if __name__ == "__main__":
    torch.manual_seed(0)
    policy = pt.TIMAT("smacsim/3m")
    policy.add_module("encoder", MeanField(policy.settings.width))
    print(f"simulator win rate before: {pt.evaluate(policy, 'smacsim/3m').win_rate:.2f}")
    pt.HAPPO(policy, "smacsim/3m").learn(70_000)
    policy.save("mean_field.safetensors")

    policy = pt.load("mean_field.safetensors", encoder=MeanField(policy.settings.width))  # it asks for its block
    print(f"simulator win rate after: {pt.evaluate(policy, 'smacsim/3m').win_rate:.2f}")
