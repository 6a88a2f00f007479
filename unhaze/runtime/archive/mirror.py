"""Handing a listing's files to workers, a few at a time, and counting what became of each."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing

from unhaze.base.errors import InputError
from unhaze.base.memory import release_freed_memory
from unhaze.base.threads import POLL_SECONDS, in_background
from unhaze.runtime.archive.listing import Listing, Task
from unhaze.runtime.archive.progress import progress
from unhaze.runtime.archive.workers import LocalWorkers, Outcome, Work, Workers
from unhaze.runtime.files.batch import Batch, explained
from unhaze.runtime.files.results import Result

# Codecs that come and go leave ever more holes in the heap, so those are given back.
_FILES_PER_RELEASE = 100


def mirror(
    listing: Listing,
    work: Work,
    result_of: Callable[[Task], Result],
    *,
    skip_existing: bool,
    jobs: int | None,
    local_jobs: int,
    ray: str | None,
    stop: threading.Event,
    observe: Callable[[Task, Outcome], None] = lambda *_: None,
) -> Batch:
    """Do all of a checked listing. `observe` is told of each task.

    `jobs` files are done at a time. By default that is `local_jobs`, or what the cluster at `ray` holds.
    """
    batch = Batch(listing.items, alone=len(listing) == 1 and not listing.unreadable)
    for folder, error in listing.unreadable.items():
        batch.fail(str(folder), error)

    def count(task: Task, outcome: Outcome) -> None:
        if outcome.error:
            batch.fail(str(task.source), outcome.error, task.number)
        elif outcome.skipped:
            batch.skip(task.target, outcome.skipped)
        elif outcome.interrupted:
            batch.interrupted += 1
        else:
            batch.written += 1
        observe(task, outcome)

    files, size, unfinished = 0, 0, set()
    for task in listing:
        if skip_existing and task.exists:
            if settled := _without_work(result_of(task)):
                count(task, settled)
                continue
            unfinished.add(task.number)
        files, size = files + 1, size + task.size
    if not files:
        return batch

    def tasks() -> Iterator[Task]:
        return (task for task in listing if task.number in unfinished or not (skip_existing and task.exists))

    first = next(tasks())

    def open_workers() -> Workers:
        if ray is None:
            return LocalWorkers(work, jobs or local_jobs)
        from unhaze.runtime.archive.cluster import RayWorkers

        return RayWorkers(work, jobs, ray, first.target)

    waiting = tasks()
    if workers := _opened(open_workers, stop):
        outcomes = _outcomes(waiting, workers, stop)
        with workers, progress(listing.items, files, size) as advance, closing(outcomes):
            for task, outcome in outcomes:
                count(task, outcome)
                advance(task.size)
                if (task.number + 1) % _FILES_PER_RELEASE == 0:
                    release_freed_memory()
    for task in waiting:
        count(task, Outcome(interrupted=True))
    return batch


def _without_work(result: Result) -> Outcome | None:
    """What becomes of an output that exists, unless it has to be done again."""
    try:
        return Outcome(skipped=why) if (why := result.skips()) else None
    except InputError as error:
        return Outcome(explained("", error))


def _opened(open_workers: Callable[[], Workers], stop: threading.Event) -> Workers | None:
    """Building an engine takes minutes, which a request to stop cannot wait for."""
    opening = in_background("loading the model", open_workers)
    while wait([opening], POLL_SECONDS).not_done:
        if stop.is_set():
            opening.add_done_callback(lambda opened: opened.exception() or opened.result().close())
            return None
    return opening.result()


def _outcomes(
    tasks: Iterator[Task], workers: Workers, stop: threading.Event
) -> Generator[tuple[Task, Outcome], None, None]:
    """In the order in which they end. Once `stop` is set, no more are taken from `tasks`."""
    running: dict[Future[Outcome], Task] = {}
    ending = threading.Event()  # `stop`, or an error on this thread

    def ended() -> Iterator[tuple[Task, Outcome]]:
        if stop.is_set():
            ending.set()
        for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
            yield running.pop(future), future.result()

    with ThreadPoolExecutor(workers.count, "unhaze-file") as pool:
        try:
            while not stop.is_set() and (task := next(tasks, None)):
                # A card's file system takes a.jpg for A.JPG, so the second must find the first one there.
                name = str(task.target).casefold()
                while len(running) >= workers.count or any(
                    str(other.target).casefold() == name for other in running.values()
                ):
                    yield from ended()
                running[pool.submit(workers.do, task, ending)] = task
            while running:
                yield from ended()
        finally:
            ending.set()
