"""Converts a Hugging Face model of SmolLM's family to the GGUF file that llama.cpp reads.

python tests/support/gguf_writer.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2-f16.gguf
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def convert(repository, path):
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(repository, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])
    _add_vocabulary(writer, tokenizer)
    _add_weights(writer, load_file(hf_hub_download(repository, "model.safetensors")), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, tokenizer):
    ids, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )


def _add_weights(writer, weights, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in weights.items():
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates a head's two halves against each other, and llama.cpp rotates neighbours.
            weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        stored = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())


if __name__ == "__main__":
    convert(*sys.argv[1:])
