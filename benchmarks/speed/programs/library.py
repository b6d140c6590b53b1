"""Runs a suite through the library, as one run or as a call for each trial: library.py run|calls SUITE JOBS REPEATS."""

import asyncio
import sys

import proctor

SETTINGS = {"model": "openai/loop", "tools": "read,replace"}


async def main(way: str, path: str, jobs: str, repeats: str) -> None:
    suite = proctor.load_suite(path)
    async with proctor.Session(out="out", jobs=int(jobs), retries=0) as session:
        if way == "run":
            rows = (await session.run(suite, repeats=int(repeats), **SETTINGS)).trials
        else:
            calls = (session.trial(task, **SETTINGS) for task in suite.tasks for _ in range(int(repeats)))
            rows = await asyncio.gather(*calls) if int(jobs) > 1 else [await call for call in calls]
    print(len(rows))


asyncio.run(main(*sys.argv[1:]))
