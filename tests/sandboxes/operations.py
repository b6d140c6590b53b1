"""An agent and a grader for the property test, which run in the sandbox.

`act SEED` applies random file operations, and prints the tree that results. `show` only prints it.
"""

import contextlib
import hashlib
import json
import os
import random
import shutil
import stat
import sys
import time

NAMES = ["a", "b.txt", "lib", "build", "é x", "-rf", "a\nb", "\udcff", "src", "x.o", ".hidden", "Thumbs.db"]


def entries(folder="."):
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        yield path
        if os.path.isdir(path) and not os.path.islink(path):
            yield from entries(path)


def describe():
    """Each entry's mode and content, and the files in the order of their times."""
    tree, by_time = {}, {}
    for path in entries():
        status = os.lstat(path)
        content = ""
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read()).hexdigest()
        tree[path] = [oct(status.st_mode), content]
        if not stat.S_ISDIR(status.st_mode):
            by_time.setdefault(status.st_mtime_ns, []).append(path)
    return json.dumps({"tree": tree, "order": [by_time[moment] for moment in sorted(by_time)]})


def act(draw):
    existing = list(entries())
    folders = [".", *(path for path in existing if os.path.isdir(path) and not os.path.islink(path))]
    files = [path for path in existing if os.path.isfile(path) and not os.path.islink(path)]
    new, old = os.path.join(draw.choice(folders), draw.choice(NAMES)), draw.choice(existing or ["none"])
    file = draw.choice(files or ["none"])

    def write(path, mode="wb", size=None):
        if not os.path.islink(path):
            with open(path, mode) as opened:
                opened.write(draw.randbytes(draw.choice([0, 1, 30]) if size is None else size))

    def remove():
        shutil.rmtree(old) if old in folders else os.unlink(old)

    operations = [
        lambda: write(new),
        lambda: write(new),
        lambda: write(file, "ab"),
        lambda: write(file, "r+b", 1),
        lambda: write(new, size=draw.choice([5, 5, 5, 1_100_000])),
        lambda: os.makedirs(os.path.join(new, draw.choice(NAMES))),
        lambda: os.symlink(draw.choice(["a", "nowhere", "./b.txt", "lib/"]), new),
        lambda: os.link(file, new),
        lambda: os.chmod(file, draw.choice([0o600, 0o755, 0o444, 0o640, 0o711])),
        lambda: os.chmod(draw.choice(folders[1:] or ["none"]), draw.choice([0o700, 0o755, 0o775])),
        lambda: os.utime(file),
        lambda: os.utime(file, (0, draw.choice([10**9, time.time() + 3600]))),
        lambda: os.path.lexists(new) or new.startswith(f"{old}/") or shutil.move(old, new),
        remove,
        lambda: (remove(), os.mkdir(old)),
        lambda: (remove(), write(old)),
    ]
    with contextlib.suppress(OSError):
        draw.choice(operations)()


if __name__ == "__main__":
    if sys.argv[1] == "act":
        draw = random.Random(sys.argv[2])
        for _ in range(draw.randrange(5, 40)):
            act(draw)
            time.sleep(draw.choice([0, 0.005]))
    print(describe())
