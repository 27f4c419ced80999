"""The workloads that choose an item or an action."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional


class Recommender(nn.Module):
    """He et al., 2017: a matrix factorisation beside a perceptron."""

    users, items = 50_000, 20_000

    def __init__(self) -> None:
        super().__init__()
        self.user_vectors, self.item_vectors = (nn.Embedding(count, 96) for count in (self.users, self.items))
        self.tower = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.score = nn.Linear(96, 1)

    def batch(self, size: int) -> list[Tensor]:
        return [*(torch.randint(count, (size,)) for count in (self.users, self.items)), torch.rand(size, 1).round()]

    def forward(self, users: Tensor, items: Tensor, liked: Tensor) -> tuple[Tensor, Tensor]:
        user, item = self.user_vectors(users), self.item_vectors(items)
        deep = self.tower(torch.cat([user[:, 32:], item[:, 32:]], 1))
        scores = self.score(torch.cat([user[:, :32] * item[:, :32], deep], 1))
        return functional.binary_cross_entropy_with_logits(scores, liked), scores


class DeepQ(nn.Module):
    """Mnih et al., 2015, with its frozen target network."""

    actions, discount = 18, 0.99

    def __init__(self) -> None:
        super().__init__()
        self.online = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, self.actions)),
        )
        self.target = copy.deepcopy(self.online).requires_grad_(False)

    def batch(self, size: int) -> list[Tensor]:
        return [*torch.rand(2, size, 4, 84, 84), torch.randint(self.actions, (size, 1)), torch.randn(size, 1)]

    def forward(self, before: Tensor, after: Tensor, action: Tensor, reward: Tensor) -> tuple[Tensor, Tensor]:
        values = self.online(before)
        wanted = reward + self.discount * self.target(after).amax(1, keepdim=True)
        return functional.smooth_l1_loss(values.gather(1, action), wanted), values
