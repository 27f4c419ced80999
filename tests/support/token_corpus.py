"""Text and small tokenizers for the tests of tokens."""

import json
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

END = "<end>"
DOCUMENTS = [
    *(" ".join(topics[name].split())[: 40 + 53 * number] for number, name in enumerate(sorted(topics)[:30])),
    "Füße, 日本語 und 🙂 " * 12 + "zuletzt",
]
_SPLITTERS = {
    "bytes": pre_tokenizers.ByteLevel(add_prefix_space=False),
    "spaces": pre_tokenizers.Metaspace(),
    "words": pre_tokenizers.BertPreTokenizer(),
}


def write_tokenizer(folder, sort="bytes"):
    """Gives each document's tokens. The three sorts are those of GPT-2, Llama 2 and BERT."""
    is_bert = sort == "words"
    tokenizer = Tokenizer(models.WordPiece(unk_token=END) if is_bert else models.BPE())
    tokenizer.pre_tokenizer = _SPLITTERS[sort]
    if is_bert:
        tokenizer.normalizer = normalizers.BertNormalizer()
    trainer = trainers.WordPieceTrainer if is_bert else trainers.BpeTrainer
    tokenizer.train_from_iterator(
        DOCUMENTS, trainer(vocab_size=400, special_tokens=["<pad>", END], show_progress=False)
    )
    documents = [[*tokenizer.encode(text).ids, tokenizer.token_to_id(END)] for text in DOCUMENTS]
    tokenizer.enable_truncation(16)  # as some published ones have it
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return documents


def json_lines(documents, key="text"):
    return "".join(json.dumps({"id": number, key: text}) + "\n" for number, text in enumerate(documents))


def write_corpus(folder):
    """DOCUMENTS, in all three forms."""
    folder.mkdir(parents=True)
    (folder / "a.txt").write_text("\n".join(DOCUMENTS[:10]))
    (folder / "b.jsonl").write_text(json_lines(DOCUMENTS[10:20]))
    pq.write_table(pa.table({"text": DOCUMENTS[20:]}), folder / "c.parquet", row_group_size=4)
