"""Running the engine from ordinary code, and from a notebook whose own event loop is already running."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def finish(begin: Callable[[], Coroutine[Any, Any, T]], *, ends_at_interrupt: bool = False) -> T:
    """Run a coroutine on a thread of its own. Ctrl-C cancels it, and waits while it cleans up.

    With `ends_at_interrupt`, Ctrl-C is the coroutine's normal end, and its result is still returned.
    """
    result: Future[T] = Future()
    running: Future[asyncio.Task[Any]] = Future()
    ended = threading.Event()

    async def main() -> T:
        task = asyncio.current_task()
        assert task
        running.set_result(task)
        return await begin()

    def work() -> None:
        try:
            result.set_result(asyncio.run(main()))
        except BaseException as error:
            result.set_exception(error)
        finally:
            ended.set()

    # A sandbox dies with the thread that started it, so one thread lasts for the whole run.
    threading.Thread(target=work, name="proctor", daemon=True).start()
    try:
        # A signal that another thread receives is only noticed between two waits.
        while not ended.wait(0.2):
            pass
    except KeyboardInterrupt:
        task = running.result()
        with contextlib.suppress(RuntimeError):
            task.get_loop().call_soon_threadsafe(task.cancel)
        ended.wait()
        if not ends_at_interrupt or isinstance(result.exception(), asyncio.CancelledError):
            raise
    return result.result()
