import os
from pathlib import Path

OUTPUT = Path(os.environ["OUTPUT_DIR"])


def evaluate(length):
    try:
        text = (OUTPUT / f"n{length}" / "sequence.txt").read_text(errors="replace").strip()
    except OSError:
        text = ""
    if len(text) != length or set(text) - {"+", "-"}:
        return {"Energy": None, "error": f"sequence.txt must hold {length} characters, each + or -"}
    signs = [1 if sign == "+" else -1 for sign in text]
    return {"Energy": sum(sum(signs[i] * signs[i + k] for i in range(length - k)) ** 2 for k in range(1, length))}


def run_evaluation():
    return {f"n{length}": evaluate(length) for length in (13, 16, 20)}
