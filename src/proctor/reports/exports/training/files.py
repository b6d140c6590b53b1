"""The files of a dataset. They replace an earlier export only when asked, and only once all are written."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from proctor.core.errors import BadInput

CARD, README, TURNS = "card.json", "README.md", "turns.jsonl"
TRAINER_SETTINGS = {
    "openai": "openai.json",
    "trl": "trl.json",
    "axolotl": "axolotl.yaml",
    "sharegpt": "dataset_info.json",
    "dpo": "dpo.json",
}


class DatasetFiles(NamedTuple):
    data: Path
    prefix: str

    @classmethod
    def at(cls, target: Path) -> "DatasetFiles":
        """Return the files for a target: train.jsonl in a folder, or a file whose stem starts the others' names."""
        if target.suffix.lower() in (".jsonl", ".json") and not target.is_dir():
            return cls(target, f"{target.stem}.")
        return cls(target / "train.jsonl", "")

    def beside(self, name: str) -> Path:
        return self.data.with_name(self.prefix + name)

    @contextmanager
    def drafted(self, format_name: str, *, overwrite: bool) -> Iterator["DatasetFiles"]:
        """Yield the same files in a hidden folder, and move them into place if the block succeeds."""
        paths = [*map(self.beside, (TURNS, TRAINER_SETTINGS[format_name], README, CARD)), self.data]
        _check_free(paths, overwrite=overwrite)
        self.data.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".proctor-export-", dir=self.data.parent) as folder:
            yield self._replace(data=Path(folder, self.data.name))
            # Another export may have finished in the meantime.
            _check_free(paths, overwrite=overwrite)
            outdated = self._earlier_settings()
            for path in paths:
                Path(folder, path.name).replace(path)
            if outdated and outdated not in paths:
                outdated.unlink(missing_ok=True)

    def _earlier_settings(self) -> Path | None:
        try:
            return self.beside(TRAINER_SETTINGS[json.loads(self.beside(CARD).read_bytes())["format"]])
        except (OSError, ValueError, LookupError, TypeError):
            return None


def _check_free(paths: list[Path], *, overwrite: bool) -> None:
    if folder := next((path for path in paths if path.is_dir()), None):
        raise BadInput(f"{folder}: is a folder, where the export needs a file. Choose another --out.")
    taken = sorted(path.name for path in paths if path.exists() and path.stat().st_size)
    if taken and not overwrite:
        raise BadInput(
            f"{paths[0].parent}: already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
