"""Converts SmolVLM's published weights to the two GGUF files that Ollama imports, without PyTorch.

smolvlm_to_gguf.py FOLDER    writes text.gguf and vision.gguf beside FOLDER/model.safetensors
"""

import importlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

gguf = importlib.import_module("gguf")
numpy = importlib.import_module("numpy")

FOLDER = Path(sys.argv[1])
CONFIG = json.loads((FOLDER / "config.json").read_text())
# The model was trained on patches at any resolution. Half of each side is a quarter of the work.
SHRINK = 2


def tensors(*prefixes: str) -> Iterator[tuple[str, Any]]:
    """A bfloat16 is the upper half of a float32."""
    data = numpy.memmap(FOLDER / "model.safetensors", mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name.startswith(prefixes):
            first, end = entry["data_offsets"]
            halves = data[start + first : start + end].view(numpy.uint16)
            yield name, (halves.astype(numpy.uint32) << 16).view("f4").reshape(entry["shape"])


def add(writer: Any, name: str, tensor: Any) -> None:
    if tensor.ndim == 2 and "position" not in name:
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
    else:
        writer.add_tensor(name, numpy.ascontiguousarray(tensor))


def finish(writer: Any) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: Any) -> None:
    tokenizer = json.loads((FOLDER / "tokenizer.json").read_text())
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if it in special else kinds.NORMAL for it in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(ids["<end_of_utterance>"])
    writer.add_add_bos_token(False)


def write_text_model() -> None:
    config = CONFIG["text_config"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(FOLDER / "text.gguf", "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors("model.text_model", "lm_head"):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows together, and not the two halves of a head.
            halves = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        add(writer, names.get_name(name.replace("text_model.", ""), [".weight"]), tensor)
    finish(writer)


def write_vision_model() -> None:
    config = CONFIG["vision_config"]
    side = config["image_size"] // config["patch_size"]
    writer = gguf.GGUFWriter(FOLDER / "vision.gguf", "clip")
    writer.add_type("projector")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_size(config["image_size"] // SHRINK)
    writer.add_vision_patch_size(config["patch_size"])
    writer.add_vision_embedding_length(config["hidden_size"])
    writer.add_vision_feed_forward_length(config["intermediate_size"])
    writer.add_vision_block_count(config["num_hidden_layers"])
    writer.add_vision_head_count(config["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(config["layer_norm_eps"])
    writer.add_vision_projection_dim(CONFIG["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(CONFIG["scale_factor"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config["num_hidden_layers"])
    for name, tensor in tensors("model.vision_model", "model.connector"):
        if "position" in name:
            grid = tensor.reshape(side, side, -1)[::SHRINK, ::SHRINK]
            tensor = grid.reshape(-1, tensor.shape[1])
        add(writer, names.get_name(name, [".weight", ".bias"]), tensor)
    finish(writer)


write_text_model()
write_vision_model()
