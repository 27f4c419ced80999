"""The workloads that find things in images, or make images."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Autoencoder(nn.Module):
    latent = 20

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = (
            nn.Sequential(
                nn.Linear(inputs, 500), nn.Softplus(), nn.Linear(500, 500), nn.Softplus(), nn.Linear(500, out)
            )
            for inputs, out in ((784, 2 * self.latent), (self.latent, 784))
        )

    def batch(self, size: int) -> list[Tensor]:
        """The noise is part of it, so that a step can be repeated."""
        return [torch.rand(size, 784), torch.randn(size, self.latent)]

    def forward(self, images: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(images).chunk(2, 1)
        drawn = self.decoder(mean + noise * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        return functional.binary_cross_entropy_with_logits(drawn, images) + divergence / 784, drawn


class Gan(nn.Module):
    """Both players take their gradients at the same weights."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = nn.Sequential(nn.ConvTranspose2d(100, 256, 4))
        for inputs, outputs in ((256, 128), (128, 64), (64, 3)):
            self.generator.extend([nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)])
        self.critic = nn.Sequential()
        for inputs, outputs in ((3, 64), (64, 128), (128, 256)):
            self.critic.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)])
        self.critic.append(nn.Conv2d(256, 1, 4))

    def batch(self, size: int) -> list[Tensor]:
        return [torch.rand(size, 3, 32, 32) * 2 - 1, torch.randn(size, 100, 1, 1)]

    def forward(self, real: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        fake = self.generator(noise).tanh()
        held = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        mistakes = [
            -self.critic(real),
            self.critic(fake.detach()),
            -torch.func.functional_call(self.critic, held, fake),
        ]
        return functional.softplus(torch.cat(mistakes)).mean(), fake


class Detector(nn.Module):
    side, classes = 320, 91

    def __init__(self) -> None:
        from torchvision.models import detection

        super().__init__()
        self.body = detection.fasterrcnn_mobilenet_v3_large_320_fpn(num_classes=self.classes, weights_backbone=None)

    def batch(self, size: int) -> list[Tensor]:
        corners, sides = torch.rand(2, size, 4, 2) * (self.side / 2 - 16)
        boxes = torch.cat([corners, corners + sides + 16], -1)
        return [torch.rand(size, 3, self.side, self.side), boxes, torch.randint(1, self.classes, (size, 4))]

    def forward(self, images: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        targets = [{"boxes": each, "labels": label} for each, label in zip(boxes, labels, strict=True)]
        found = self.body(list(images), targets)
        # It gives its losses in training, and otherwise its boxes.
        parts = torch.stack(list(found.values()) if self.training else [each["scores"].sum() for each in found])
        return parts.sum(), parts
