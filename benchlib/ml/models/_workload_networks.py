"""The workloads' torch modules. Only `build` imports this, because it needs torch."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_WORDS, _WIDTH = 8000, 256


def _next_words(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return functional.cross_entropy(scores.flatten(0, 1), target[:, 1:].flatten()), scores


class Seq2Seq(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source_words, self.target_words = (nn.Embedding(_WORDS, _WIDTH) for _ in range(2))
        self.encoder, self.decoder = (nn.LSTM(_WIDTH, _WIDTH, 2, batch_first=True) for _ in range(2))
        self.mix, self.scores = nn.Linear(2 * _WIDTH, _WIDTH), nn.Linear(_WIDTH, _WORDS)

    def batch(self, size: int) -> list[Tensor]:
        return [torch.randint(_WORDS, (size, length)) for length in (30, 31)]

    def forward(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        memory, state = self.encoder(self.source_words(source))
        queries, _ = self.decoder(self.target_words(target[:, :-1]), state)
        context = (queries @ memory.mT).softmax(-1) @ memory
        return _next_words(self.scores(self.mix(torch.cat([queries, context], -1)).tanh()), target)


class Transformer(nn.Module):
    length = 32

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, _WIDTH), nn.Parameter(torch.randn(self.length, _WIDTH))
        self.body = nn.Transformer(_WIDTH, 8, 3, 3, 4 * _WIDTH, dropout=0, batch_first=True)
        self.scores = nn.Linear(_WIDTH, _WORDS)

    def batch(self, size: int) -> list[Tensor]:
        return [torch.randint(_WORDS, (size, length)) for length in (self.length, self.length + 1)]

    def forward(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        mask = nn.Transformer.generate_square_subsequent_mask(self.length, source.device)
        embedded = (self.words(tokens) + self.places for tokens in (source, target[:, :-1]))
        return _next_words(self.scores(self.body(*embedded, tgt_mask=mask, tgt_is_causal=True)), target)


class MemoryNetwork(nn.Module):
    """Sukhbaatar et al., 2015: a hop's output embedding is the next one's input embedding."""

    words, width = 1000, 64

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(self.words, self.width) for _ in range(4))
        for table in self.tables.parameters():
            nn.init.normal_(table, std=0.1)
        self.scores = nn.Linear(self.width, self.words)

    def batch(self, size: int) -> list[Tensor]:
        return [torch.randint(self.words, (size, *shape)) for shape in ((50, 8), (8,), ())]

    def forward(self, story: Tensor, question: Tensor, answer: Tensor) -> tuple[Tensor, Tensor]:
        memories = [table(story).sum(2) for table in self.tables]
        state = self.tables[0](question).sum(1, keepdim=True)
        for hop in range(3):
            state = state + (state @ memories[hop].mT).softmax(-1) @ memories[hop + 1]
        scores = self.scores(state.squeeze(1))
        return functional.cross_entropy(scores, answer), scores


class DeepSpeech(nn.Module):
    letters, spoken = 29, 20

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, 32, (41, 11), (2, 2), (20, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
            *(nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
        )
        self.recurrent = nn.GRU(32 * 41, _WIDTH, 3, bidirectional=True)
        self.scores = nn.Linear(2 * _WIDTH, self.letters)

    def batch(self, size: int) -> list[Tensor]:
        return [torch.randn(size, 1, 161, 200), torch.randint(1, self.letters, (size, self.spoken))]

    def forward(self, spectra: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        frames = self.convolutions(spectra).flatten(1, 2).permute(2, 0, 1)
        scores = self.scores(self.recurrent(frames)[0])
        # As tensors, the lengths would have to lie on the card, and be read back from it in each step.
        lengths: list[Any] = [(length,) * len(text) for length in (len(frames), self.spoken)]
        return functional.ctc_loss(scores.float().log_softmax(-1), text, *lengths), scores.transpose(0, 1)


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
        targets = [{"boxes": box, "labels": label} for box, label in zip(boxes, labels, strict=True)]
        found = self.body(list(images), targets)
        # It gives its losses in training, and otherwise its boxes.
        parts = torch.stack(list(found.values()) if self.training else [image["scores"].sum() for image in found])
        return parts.sum(), parts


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
