"""The workloads that read words or sound."""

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
        sides = (self.words(each) + self.places for each in (source, target[:, :-1]))
        return _next_words(self.scores(self.body(*sides, tgt_mask=mask, tgt_is_causal=True)), target)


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
        heard, spoken = (torch.full((len(text),), each) for each in (len(frames), self.spoken))
        return functional.ctc_loss(scores.float().log_softmax(-1), text, heard, spoken), scores.transpose(0, 1)
