"""The images of a run with several processes."""

import secrets

from support import containers
from support.suites import write_files


def test_workers_share_one_build(proctor, tmp_path):
    containers.need(proctor)
    task = containers.harbor_task(tmp_path / "suite/t")
    dockerfile = (
        f"FROM {containers.BUSYBOX}\nWORKDIR /app\nRUN sleep 3 && echo {secrets.token_hex(8)} $(date) >/built\n"
    )
    write_files(task, {"task.toml": "", "environment/Dockerfile": dockerfile})
    report = proctor.run("suite", "--agent", "oracle", "--repeats", 2, "--jobs", 2, "--workers", 2)
    assert [trial["status"] for trial in report["trials"]] == ["passed"] * 2
    assert len({trial["facts"]["image"] for trial in report["trials"]}) == 1
