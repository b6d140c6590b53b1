"""`proctor serve-scores`, as another runner uses it."""

import json
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from proctor.core.errors import BadInput
from proctor.scored.mapping import read_mapping

from support import needs
from support.scoring import package
from support.suites import write_files


@contextmanager
def served(proctor, *flags):
    """Leaving it is a kill -9."""
    with proctor.start("serve-scores", "--port", 0, *flags) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            control = (proctor.folder / "eval_logs/eval_control_token").read_text().strip()

            def ask(path, token=control, **body):
                data = json.dumps(body).encode() if body else None
                request = urllib.request.Request(url + path, data, {"X-NatureBench-Control-Token": token})
                try:
                    reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
                except urllib.error.HTTPError as error:
                    reply = error
                with reply:
                    return {"code": reply.status, **json.load(reply)}

            yield ask
        finally:
            process.kill()


def test_the_routes_the_routing_and_a_restart(proctor, tmp_path):
    needs.bubblewrap()
    package(tmp_path / "t")
    package(tmp_path / "u", "import aiohttp\ndef main(): return {'a': {'score': 200}}")
    write_files(package(tmp_path / "empty"), {"metadata.json": "{}"})
    environments = {"main": {"port": 8321}, "big": {"conda_env": sys.prefix, "port": 8322}}
    (tmp_path / "map.json").write_text(json.dumps({"environments": environments, "task_routing": {"u": "big"}}))

    def task(name, **further):
        folders = {"data_dir": str(tmp_path / name), "out_dir": str(tmp_path / "out" / name)}
        return {"task_name": name, "eval_token": f"token-{name}", "timeout": 600} | folders | further

    with served(proctor, "--eval-env-mapping", "map.json") as ask:
        assert ask("/register", token="", **task("t")) == ask("/nothing") == {"code": 404, "error": "unknown endpoint"}
        assert ask("/register", **task("t"))["instances"] == ["a"]
        assert ask("/pause_timer", token="token-t", task_name="t")["code"] == 404
        assert ask("/register", **task("u", eval_token="token-t"))["error_code"] == "eval_token_conflict"
        assert ask("/register", **task("empty"))["status"] == "incomplete_metadata"
        assert [ask("/register", **bad)["code"] for bad in (task("absent"), task("t", timeout="soon"))] == [400, 400]
        assert [ask("/pause_timer", task_name=name)["code"] for name in "tu"] == [409, 404]
        assert [ask("/start_timer", task_name="t")["status"] for _ in "12"] == ["ok", "already_started"]
        assert ask("/evaluate", eval_token="token-t")["code"] == 400
        ask("/register", **task("u"))
        write_files(tmp_path / "out", {"t/workspace/output/a/answer": "120", "u/workspace/output/x": ""})
        assert [ask("/evaluate", eval_token=f"token-{name}")["aggregate_improvement"] for name in "tu"] == [0.2, 1]
        assert [ask("/pause_timer", task_name="t")["status"] for _ in "12"] == ["paused", "already_paused"]
        assert ask("/evaluate", eval_token="token-t")["code"] == 409
        stopped = ask("/time_remaining?eval_token=token-t")
    (stored,) = tmp_path.glob("eval_logs/tasks/*/t/submissions.jsonl")
    whole = stored.read_text()
    stored.write_text(whole + "garbage\n")
    assert f"{stored} is damaged: line 2: it is not JSON" in proctor("serve-scores", "--port", 0, expect=2).stderr
    stored.write_text(whole + whole[:20])
    with served(proctor) as ask:
        assert ask("/time_remaining?eval_token=token-t") == stopped
        assert ask("/resume_timer", task_name="t")["status"] == "resumed"
        assert ask("/evaluate", eval_token="token-t")["attempt"] == 2
        ask("/register", **task("t", eval_token="new", timeout=0.001))
        assert ask("/best_score?eval_token=token-t")["code"] == 404
        assert ask("/evaluate", eval_token="new") == {"code": 409, "error": "the time is up"}
        assert ask("/best_score?eval_token=new")["best_attempt"] == 1
        ask("/register", **task("t", force=True))
        assert ask("/best_score?eval_token=token-t")["total_attempts"] == 0
    lines = (tmp_path / "out/t/submissions.jsonl").read_text().splitlines()
    assert [json.loads(line)["attempt"] for line in lines] == [1, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "not a JSON object"),
        ('{"environments": {"other": {}}}', "default_env"),
        ('{"environments": {"main": {"conda_env": "no-such-environment"}}}', "is not found"),
    ],
)
def test_a_bad_mapping_is_refused(text, words, tmp_path):
    (tmp_path / "map.json").write_text(text, encoding="utf-16")
    with pytest.raises(BadInput, match=words):
        read_mapping(tmp_path / "map.json")
