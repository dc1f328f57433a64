"""A recurrent policy for reinforcement learning: act one step at a time, then learn from the rollout in one call.

An episode that ends at step t - 1 makes step t the first of the next, so `reset[t] = done[t - 1]`. With that, and the
state from the start of the rollout, the replay computes what the policy computed as it acted.

    python examples/rollout.py
"""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import elman

State = tuple[Tensor, Tensor]  # the LSTM's h and c


class Recall:
    """Environments that show a cue as an episode starts, and reward the action that repeats it as the episode ends."""

    def __init__(self, count: int) -> None:
        self.cue = torch.randint(2, (count,))
        self.fresh = torch.ones(count, dtype=torch.bool)

    def observe(self) -> Tensor:
        return nn.functional.one_hot(torch.where(self.fresh, self.cue, 2), 3).float()

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns rewards and `done`. An environment that is done starts again by itself."""
        done = ~self.fresh & (torch.rand(len(action)) < 0.3)
        reward = done * torch.where(action == self.cue, 1.0, -1.0)
        self.cue = torch.where(done, torch.randint_like(self.cue, 2), self.cue)
        self.fresh = done
        return reward, done


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = elman.nn.LSTM(3, 16)
        self.head = nn.Linear(16, 2)

    def forward(self, observations: Tensor, state: State | None, reset: Tensor) -> tuple[Categorical, State]:
        output, state = self.rnn(observations, state, reset=reset)
        return Categorical(logits=self.head(output)), state


def main(updates: int = 60, horizon: int = 16, count: int = 64) -> dict[str, float]:
    torch.manual_seed(0)
    environments, policy = Recall(count), Policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=2e-2)
    state, done = None, torch.zeros(count, dtype=torch.bool)
    mismatch = 0.0
    for _ in range(updates):
        first_state, steps = state, []
        with torch.no_grad():
            for _ in range(horizon):
                observation, reset = environments.observe()[None], done[None]
                choice, state = policy(observation, state, reset)
                action = choice.sample()
                reward, done = environments.step(action[0])
                steps.append((observation, reset, action, choice.log_prob(action), reward[None]))
        observations, resets, actions, acted, rewards = map(torch.cat, zip(*steps, strict=True))

        replayed = policy(observations, first_state, resets)[0].log_prob(actions)
        mismatch = max(mismatch, (replayed - acted).abs().max().item())
        optimizer.zero_grad()
        (-replayed * rewards).mean().backward()  # REINFORCE; only an episode's last action earns anything
        optimizer.step()

    mean_reward = rewards[rewards != 0].mean().item()
    print(f"Mean reward of an episode, from -1 to 1: {mean_reward:.2f}")
    print(f"Largest difference in log-probability between acting and replay: {mismatch:.1e}")
    return {"reward": mean_reward, "mismatch": mismatch}


if __name__ == "__main__":
    main()
