"""floor.py SUITE OUT URL JOBS bare|bubblewrap: the least that a harness could do, with one fsync for each trial."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import aiohttp
from isolation import BUBBLEWRAP


def use_tool(workspace: Path, path: str, old_text: str | None = None, new_text: str = "") -> str:
    text = (workspace / path).read_text()
    if old_text is None:
        return text
    (workspace / path).write_text(text.replace(old_text, new_text))
    return "Edited."


async def converse(client: aiohttp.ClientSession, prompt: str, workspace: Path) -> list[dict]:
    messages = [{"role": "user", "content": prompt}]
    while True:
        async with client.post("chat/completions", json={"model": "loop", "messages": messages}) as response:
            messages.append((await response.json())["choices"][0]["message"])
        if "tool_calls" not in messages[-1]:
            return messages
        for call in messages[-1]["tool_calls"]:
            result = use_tool(workspace, **json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def store(file: Path, record: dict) -> None:
    with file.open("w") as opened:
        json.dump(record, opened)
        opened.flush()
        os.fsync(opened.fileno())


async def work(tasks: Iterator[Path], client: aiohttp.ClientSession, out: Path, kind: str) -> None:
    for task in tasks:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(task / "input", folder, dirs_exist_ok=True)
            if kind == "bubblewrap":
                process = await asyncio.create_subprocess_exec(*BUBBLEWRAP, "--bind", folder, "/app", "true")
                if await process.wait():
                    raise RuntimeError("bubblewrap failed")
            messages = await converse(client, (task / "prompt.md").read_text(), Path(folder))
            passed = Path(folder, "calc.py").read_bytes() == (task / "expected/calc.py").read_bytes()
        await asyncio.to_thread(store, out / f"{task.name}.json", {"passed": passed, "messages": messages})


async def main(suite: str, out: str, url: str, jobs: str, kind: str) -> None:
    Path(out).mkdir()
    tasks = Path(suite).iterdir()
    async with aiohttp.ClientSession(f"{url}/", connector=aiohttp.TCPConnector(limit=0)) as client:
        await asyncio.gather(*(work(tasks, client, Path(out), kind) for _ in range(int(jobs))))


asyncio.run(main(*sys.argv[1:]))
