"""Computes the two packages' data and targets: prime counts by a sieve, and least energies by exhaustion."""

import json
import math
from itertools import accumulate
from pathlib import Path

TASKS = Path(__file__).parent / "tasks"
TRAIN, TEST = range(1000, 100_001, 1000), range(110_000, 1_000_001, 10_000)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def write_targets(task, title, metric, targets):
    entries = [
        {
            "dataset_name": instance,
            "metrics": [
                {
                    "name": metric,
                    "is_primary": True,
                    "metric_direction": "lower_is_better",
                    "sota_score": [{"value": value, "method": method}],
                }
            ],
        }
        for instance, value, method in targets
    ]
    write(TASKS / task / "metadata.json", json.dumps({"task_name": title, "performance_entries": entries}, indent=1))


def prime_counts():
    size = TEST[-1] + 3
    prime = bytearray([0, 0] + [1] * (size - 2))
    for factor in range(2, math.isqrt(size) + 1):
        if prime[factor]:
            prime[factor**2 :: factor] = bytes(len(range(factor**2, size, factor)))
    twin = [a & b for a, b in zip(prime, prime[2:], strict=False)]
    twin_constant = math.prod(1 - 1 / (p - 1) ** 2 for p in range(3, size) if prime[p])
    formulas = {
        "primes": (prime, "x / ln x", lambda x: x / math.log(x)),
        "twin_primes": (twin, "2 C2 x / (ln x)^2", lambda x: 2 * twin_constant * x / math.log(x) ** 2),
    }
    package, targets = TASKS / "prime-counts", []
    for instance, (marks, method, formula) in formulas.items():
        counts, data = list(accumulate(marks)), package / "problem/data" / instance
        answers = package / "evaluation/ground_truth" / instance / "counts.csv"
        for path, bounds in ((data / "train.csv", TRAIN), (answers, TEST)):
            write(path, "\n".join(["x,count", *(f"{x},{counts[x]}" for x in bounds)]))
        write(data / "test.csv", "\n".join(["x", *map(str, TEST)]))
        targets.append((instance, f"{sum(abs(formula(x) - counts[x]) for x in TEST) / len(TEST):.2f}", method))
    write_targets(package.name, "Extrapolating prime counts", "MAE", targets)


def least_energy(length):
    """A sequence is a number's bits. Its last bit stays 0, since negating a sequence keeps its energy."""
    shifts = [(shift, length - shift, (1 << length - shift) - 1) for shift in range(1, length)]
    return min(
        sum((overlap - 2 * ((bits ^ bits >> shift) & mask).bit_count()) ** 2 for shift, overlap, mask in shifts)
        for bits in range(1 << length - 1)
    )


def quiet_sequences():
    targets = []
    for length in (13, 16, 20):
        write(TASKS / f"quiet-sequences/problem/data/n{length}/instance.json", json.dumps({"length": length}))
        targets.append((f"n{length}", str(least_energy(length)), "every sequence tried"))
    write_targets("quiet-sequences", "Binary sequences with low autocorrelation", "Energy", targets)


if __name__ == "__main__":
    prime_counts()
    quiet_sequences()
