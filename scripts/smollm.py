"""Run a real model through the gateway, and check that Proctor's token counts equal the server's.

    python scripts/smollm.py            # the check
    python scripts/smollm.py --serve    # only serve the model, until Ctrl-C

The model is SmolLM2-135M-Instruct on llama.cpp. It is too small to call a tool, and solves nothing.
"""

import argparse
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import proctor
from proctor.core.resources import cache_folder

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOME = cache_folder() / "smollm"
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
}
VALUE_TYPES = {int: (4, "<I"), np.int32: (5, "<i"), float: (6, "<f"), bool: (7, "<?"), str: (8, ""), list: (9, "")}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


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


def model_file() -> Path:
    path = HOME / "smollm2-135m-instruct-f16.gguf"
    if not path.exists():
        try:
            from huggingface_hub import snapshot_download
        except ImportError:
            sys.exit('The download needs the train extra: run `pip install -e ".[train]"` in the clone.')
        wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
        snapshot_download(REPOSITORY, allow_patterns=wanted, local_dir=HOME / "model")
        write_gguf(HOME / "model", path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def write_gguf(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    facts, tensors = describe(source, config), dict(read_tensors(source / "model.safetensors", config))
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(facts))
    for key, value in facts.items():
        head += pack(key) + pack(VALUE_TYPES[type(value)][0]) + pack(value)
    offset = 0
    for name, tensor in tensors.items():
        is_half = tensor.dtype == np.float16
        head += pack(name) + struct.pack(f"<I{tensor.ndim}QIQ", tensor.ndim, *tensor.shape[::-1], is_half, offset)
        offset += tensor.nbytes + -tensor.nbytes % ALIGNMENT
    with target.open("wb") as file:
        file.write(head)
        for tensor in tensors.values():
            file.write(bytes(-file.tell() % ALIGNMENT) + tensor.tobytes())


def pack(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack("<IQ", VALUE_TYPES[type(value[0])][0], len(value)) + b"".join(map(pack, value))
    return struct.pack(VALUE_TYPES[type(value)][1], value)


def describe(source: Path, config: dict[str, Any]) -> dict[str, Any]:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    return {
        "general.architecture": "llama",
        "general.name": REPOSITORY,
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [np.int32(3 if token in special else 1) for token in tokens],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"],
    }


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
        yield f"{layer}{TENSOR_NAMES[words[-2]]}.weight", tensor.astype("<f2") if tensor.ndim > 1 else tensor


@contextmanager
def serving() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -t 1 -c 8192 -np 1 --jinja --metrics".split()
    command, url = [server_program(), "-m", model_file(), *flags], f"http://127.0.0.1:{port}"
    with (HOME / "server.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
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


def counted(url: str) -> np.ndarray:
    """The prompt tokens that the server has computed, which leaves out cached ones, and the tokens it has written."""
    with DIRECT.open(f"{url}/metrics", timeout=60) as page:
        metrics = dict(line.split() for line in page.read().decode().splitlines() if line.startswith("llamacpp:"))
    return np.array(
        [float(metrics[f"llamacpp:{name}_total"]) for name in ("prompt_tokens", "tokens_predicted")], dtype=int
    )


def check(url: str, folder: Path) -> bool:
    task = Path(proctor.__file__).parent / "starter/fix-py-last-page"
    shutil.copytree(task, folder / "suite" / task.name)
    os.environ |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    agree = True
    for stream in (False, True):
        before = counted(url)
        settings = {"stream": stream, "temperature": 0, "max_output_tokens": 40, "sandbox": "none"}
        (trial,) = proctor.run(
            folder / "suite", model="openai/smollm2", out=folder / f"run-{stream}", **settings
        ).trials
        fresh, output = counted(url) - before
        usage = trial.usage
        agree &= usage is not None and (usage.input, usage.output) == (fresh, output)
        print(f"{'streamed' if stream else 'plain'}: the trial {trial.status} ({trial.stop_reason})")
        print(f"  Proctor: {usage}\n  server:  input={fresh} output={output}")
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--serve", action="store_true", help="serve the model and print its address")
    only_serve = parser.parse_args().serve
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        if only_serve:
            print(f"OPENAI_BASE_URL={url}/v1", flush=True)
            with suppress(KeyboardInterrupt):
                while is_ready(url):
                    time.sleep(5)
        elif check(url, Path(folder)):
            print("The counts are equal. This model is too small to solve a task, so a failed trial is expected.")
        else:
            sys.exit("The counts differ.")


if __name__ == "__main__":
    main()
