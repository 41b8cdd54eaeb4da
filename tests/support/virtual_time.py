"""An event loop whose clock jumps to the next timer, so that an hour passes in a second."""

import asyncio
import concurrent.futures
import functools
import random
import selectors
import time
from unittest import mock

from tests.support.judging import EPOCH


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing is left that could ever happen"
        self.now += timeout + 1e-6
        return []


class _Inline(concurrent.futures.ThreadPoolExecutor):
    def submit(self, work, *args):
        done = concurrent.futures.Future()
        done.set_result(work(*args))
        return done


def run(play, seed=0):
    """`time.monotonic()` starts at 0, and `time.time()` at `EPOCH`."""
    clock = _Jumping()
    loop = asyncio.SelectorEventLoop(clock)
    loop.set_default_executor(_Inline())
    random.seed(seed)
    with mock.patch.multiple(time, monotonic=lambda: clock.now, time=lambda: EPOCH + clock.now):
        try:
            return loop.run_until_complete(play)
        finally:
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks, timeout=1))
            loop.close()


def in_virtual_time(test):
    @functools.wraps(test)
    def played(**fixtures):
        run(test(**fixtures))

    return played
