"""Work done ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int
) -> Generator[Result, None, None]:
    """Like `map`, on threads, holding at most `ahead` results so that memory stays bounded."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) >= ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def read_ahead[Item](items: Iterator[Item], ahead: int) -> Generator[Item, None, None]:
    """The items, of which a thread makes up to `ahead` before they are asked for. Closing it stops that thread."""

    def take_next(_: int) -> list[Item]:
        """Empty at the end."""
        return list(islice(items, 1))

    with closing(map_ahead(take_next, count(), workers=1, ahead=ahead)) as results:
        for result in results:
            if not result:
                return
            yield result[0]
