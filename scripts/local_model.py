"""Download a small model, convert it to GGUF, and serve it with llama.cpp on loopback."""

import argparse
import json
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from proctor.core.resources import cache_folder

HOME = cache_folder() / "local-model"
ALIGNMENT = 32
TENSOR_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "output_linear": "ffn_down",
}
Q8_BLOCK = np.dtype([("scale", "<f2"), ("weights", "i1", 32)])
TENSOR_TYPES = {np.dtype("<f4"): 0, np.dtype("<f2"): 1, Q8_BLOCK: 8}
GRANITE_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
VALUE_TYPES = {int: (4, "<I"), np.int32: (5, "<i"), float: (6, "<f"), bool: (7, "<?"), str: (8, ""), list: (9, "")}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LocalModel(NamedTuple):
    repository: str
    architecture: str
    pre_tokenizer: str
    quantized: bool
    """Whether its matrices get 8 bits a weight, and not 16."""

    @property
    def folder(self) -> Path:
        return HOME / self.repository.partition("/")[2]


def server_program() -> Path:
    program = HOME / "llama.cpp/bin/llama-server"
    if program.exists():
        return program
    if found := shutil.which("llama-server"):
        return Path(found)
    if not shutil.which("micromamba"):
        sys.exit("Put llama.cpp's llama-server on PATH, or micromamba, which will then install it.")
    subprocess.run(
        ["micromamba", "create", "-y", "-p", HOME / "llama.cpp", "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
    )
    return program


def model_file(model: LocalModel) -> Path:
    path = model.folder / "model.gguf"
    if not path.exists():
        try:
            from huggingface_hub import snapshot_download
        except ImportError:
            sys.exit('The download needs the train extra: run `pip install -e ".[train]"` in the clone.')
        wanted = ["config.json", "tokenizer*.json", "chat_template.jinja", "model.safetensors"]
        snapshot_download(model.repository, allow_patterns=wanted, local_dir=model.folder)
        write_gguf(model, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def write_gguf(model: LocalModel, target: Path) -> None:
    config = json.loads((model.folder / "config.json").read_bytes())
    facts, weights = describe(model, config), read_tensors(model.folder / "model.safetensors", config)
    tensors = {name: (tensor.shape, shrunk(tensor, model.quantized)) for name, tensor in weights}
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(facts))
    for key, value in facts.items():
        head += pack(key) + pack(VALUE_TYPES[type(value)][0]) + pack(value)
    offset = 0
    for name, (shape, tensor) in tensors.items():
        kind = TENSOR_TYPES[tensor.dtype]
        head += pack(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        offset += tensor.nbytes + -tensor.nbytes % ALIGNMENT
    with target.open("wb") as file:
        file.write(head)
        for _, tensor in tensors.values():
            file.write(bytes(-file.tell() % ALIGNMENT) + tensor.tobytes())


def shrunk(tensor: np.ndarray, quantized: bool) -> np.ndarray:
    """Return a matrix as half floats or as Q8_0, where 32 weights share one scale. A vector stays as it is."""
    if tensor.ndim == 1:
        return tensor
    if not quantized:
        return tensor.astype("<f2")
    groups = tensor.reshape(-1, 32)
    scales = np.abs(groups).max(axis=1, keepdims=True) / 127
    blocks = np.empty(len(groups), Q8_BLOCK)
    blocks["scale"] = scales[:, 0]
    blocks["weights"] = np.rint(groups / np.where(scales > 0, scales, 1))
    return blocks


def pack(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack("<IQ", VALUE_TYPES[type(value[0])][0], len(value)) + b"".join(map(pack, value))
    return struct.pack(VALUE_TYPES[type(value)][1], value)


def describe(model: LocalModel, config: dict[str, Any]) -> dict[str, Any]:
    tokenizer = json.loads((model.folder / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # The server hides control tokens (3) and shows user-defined ones (4), such as the tags around a tool call.
    types = {token["content"]: 3 if token["special"] else 4 for token in added}
    sizes = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
    } | {name: float(config[key]) for name, key in GRANITE_SCALES.items() if key in config}
    return {
        "general.architecture": model.architecture,
        "general.name": model.repository,
        **{f"{model.architecture}.{name}": value for name, value in sizes.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": model.pre_tokenizer,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [np.int32(types.get(token, 1)) for token in tokens],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": chat_template(model.folder),
    }


def chat_template(folder: Path) -> str:
    if (own_file := folder / "chat_template.jinja").exists():
        return own_file.read_text()
    return json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]


def read_tensors(path: Path, config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    index = json.loads(data[8:start].tobytes())
    index.pop("__metadata__", None)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, entry in index.items():
        first, last = entry["data_offsets"]
        # A bfloat16 is the upper half of a float32.
        tensor = (
            (data[start + first : start + last].view("<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        )
        words = name.split(".")
        if words[-2] in ("q_proj", "k_proj"):
            # llama.cpp rotates neighbouring rows of a head, where these weights pair its two halves.
            tensor = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        layer = f"blk.{words[2]}." if words[1] == "layers" else ""
        if words[-2] == "input_linear":
            # Granite keeps two matrices in one.
            middle = len(tensor) // 2
            yield f"{layer}ffn_gate.weight", tensor[:middle]
            yield f"{layer}ffn_up.weight", tensor[middle:]
        else:
            yield f"{layer}{TENSOR_NAMES[words[-2]]}.weight", tensor


@contextmanager
def serving(model: LocalModel) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -t 1 -c 8192 -np 1 --jinja --metrics".split()
    command, url = (
        [server_program(), "-m", model_file(model), "--alias", model.folder.name, *flags],
        f"http://127.0.0.1:{port}",
    )
    with (model.folder / "server.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not is_ready(url):
                if server.poll() is not None:
                    sys.exit(f"llama-server stopped. See {log.name}.")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def is_ready(url: str) -> bool:
    with suppress(OSError), DIRECT.open(f"{url}/health", timeout=5):
        return True
    return False


def serve_or_check(model: LocalModel, check: Callable[[str, Path], None], description: str) -> None:
    """Serve a model, and call `check` with its address and an empty folder. With --serve, wait for Ctrl-C instead."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--serve", action="store_true", help="serve the model and print its address")
    only_serve = parser.parse_args().serve
    with serving(model) as url, tempfile.TemporaryDirectory() as folder:
        if only_serve:
            wait_for_ctrl_c(url)
        else:
            check(url, Path(folder))


def wait_for_ctrl_c(url: str) -> None:
    print(f"OPENAI_BASE_URL={url}/v1", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(60)
