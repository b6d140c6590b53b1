"""Keeping a copy of a scored trial's folder up to date."""

import os
import shutil

from proctor.runner.workers import mirror

from support.suites import write_files


def test_only_changes_are_sent_and_no_link_is_followed(tmp_path):
    outside = write_files(tmp_path / "outside", {"file": "private"})
    files = {"large": os.urandom(9 << 20), "empty": "", "folder/file": "a", "gone/deep/file": "b", "run.sh": "true"}
    folder, copy = write_files(tmp_path / "folder", files), tmp_path / "copy"
    (folder / "run.sh").chmod(0o755)
    (folder / "link").symlink_to(outside)
    for name in (*files, "link"):
        os.utime(folder / name, (1000, 1000), follow_symlinks=False)
    source = mirror.Source(folder, {})

    def send():
        batches = list(source.batches())
        for batch in batches:
            mirror.apply(batch, copy)
        assert mirror.Source(copy, {}).listing() == source.listing()
        return {update.path for batch in batches for update in batch}

    assert send() == {*files, "link", "folder", "gone", "gone/deep"}
    assert (copy / "large").read_bytes() == files["large"] and (copy / "link").is_symlink()
    assert send() == set()

    shutil.rmtree(folder / "gone")
    shutil.rmtree(folder / "folder")
    (folder / "folder").symlink_to(outside)
    (folder / "link").unlink()
    write_files(folder, {"link/file": "new"})
    os.mkfifo(folder / "pipe")
    assert send() == {"gone", "folder", "link", "link/file"} and source.left_out == ["pipe"]
    assert (copy / "link/file").read_text() == "new" and (outside / "file").read_text() == "private"
