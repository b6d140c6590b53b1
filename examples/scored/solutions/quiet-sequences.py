"""A run.py: a walk that always takes the best single flip to a sequence that it has not visited, with restarts."""

import json
import os
import random
from pathlib import Path


def search(length, steps=8000):
    shifts = [(shift, length - shift, (1 << length - shift) - 1) for shift in range(1, length)]

    def energy(bits):
        return sum((overlap - 2 * ((bits ^ bits >> shift) & mask).bit_count()) ** 2 for shift, overlap, mask in shifts)

    chance, visited = random.Random(0), set()
    bits = chance.getrandbits(length)
    for step in range(steps):
        visited.add(bits)
        flips = [flipped for place in range(length) if (flipped := bits ^ 1 << place) not in visited]
        bits = min(flips, key=energy) if flips and step % 50 else chance.getrandbits(length)
    return min(visited, key=energy)


for data in sorted(Path(os.environ["DATA_DIR"]).iterdir()):
    length = json.loads((data / "instance.json").read_text())["length"]
    best = search(length)
    out = Path(os.environ["OUTPUT_DIR"]) / data.name
    out.mkdir(parents=True, exist_ok=True)
    (out / "sequence.txt").write_text("".join("+-"[best >> place & 1] for place in range(length)) + "\n")
