"""Tiny models of text and of several tensors, and their items."""

import json
import os

import torch
from torch import nn

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
# Of 1, 2, 3 and 6 words, to each of which the tokenizer adds two tokens.
SENTENCES = ["a", "b c", "d e f", "g h a b c d"]
WIDTH = 16


def tokenizer():
    import transformers

    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


def repository(folder, labels=None, files=None):
    """An encoder, or with `labels` a classifier. `files` are JSON, by name."""
    import transformers

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=32, initializer_range=0.2, **sizes)
    config.num_labels = labels or 2
    torch.manual_seed(0)
    model = (transformers.BertForSequenceClassification if labels else transformers.BertModel)(config)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return model.eval()


def modules(*steps):
    paths = ["", *(f"{number}_{step}" for number, step in enumerate(steps, 1))]
    types = (f"sentence_transformers.models.{step}" for step in ("Transformer", *steps))
    return [{"path": path, "type": kind} for path, kind in zip(paths, types, strict=True)]


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(len(WORDS), WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, input_ids, attention_mask):
        return self.head(self.table(input_ids) * attention_mask[:, :, None]).mul(attention_mask[:, :, None]).sum(1)


def unseeded():
    torch.manual_seed(int.from_bytes(os.urandom(4)))
    return Bag()


def bag_with_tokenizer():
    return Bag(), tokenizer()


def sentences(samples):
    return SENTENCES


def tokenised(samples):
    """Rows of 2, 3 and 4 tokens in turn."""
    rows = [list(range(index % 5, index % 5 + 2 + index % 3)) for index in range(samples)]
    return [{"text": "unused", "input_ids": row, "attention_mask": [1] * len(row)} for row in rows]


class Difference(nn.Module):
    def forward(self, first, second):
        return first - second


def pairs(samples, form):
    """The difference of an item's two tensors is highest at its number, modulo 3. Every fifth label is wrong."""
    items = []
    for index in range(samples):
        first, second, label = torch.eye(3)[index % 3] + 1, torch.ones(3), (index + (index % 5 == 0)) % 3
        forms = {"flat": (first, second, label), "nested": ((first, second), label), "bare": (first, second)}
        items.append(forms.get(form) or {"second": second, "label": label, "first": first})
    return items


def grey_convolution():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 10))


class GreyDense(nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, images):
        return super().forward(images.reshape(-1, 64))
