"""A program that calls the Hub's client in its own process, so that a download can be interrupted.

Given DATA_SET and REF, it prints the commit. Given TARGET and FOLDER too, it downloads. On failure it prints the cause.
"""

import glob
import signal
import sys


def main(data_set: str, ref: str, target: str = "", folder: str = "") -> None:
    from huggingface_hub import HfApi, snapshot_download

    if not target:
        print(HfApi().dataset_info(data_set, revision=ref, timeout=60).sha)
        return
    only = [glob.escape(folder), f"{glob.escape(folder)}/*"] if folder else None
    snapshot_download(data_set, repo_type="dataset", revision=ref, local_dir=target, allow_patterns=only)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        main(*sys.argv[1:])
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
        sys.exit(1)
