"""The workers of a Ray cluster whose machines share the storage. Each process opens the model once."""

import logging
import os
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from unhaze.base.catalog import find_model
from unhaze.base.errors import InputError, UnhazeError, require
from unhaze.base.files import delete_stale_drafts, drafting
from unhaze.base.trees import real
from unhaze.runtime.archive.listing import Task
from unhaze.runtime.archive.workers import LocalWorkers, Outcome, Work, Workers

log = logging.getLogger(__name__)

ATTEMPTS = 4  # at a file whose worker dies
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5

# In a worker's process, which Ray starts anew for each run.
_opened: LocalWorkers | None = None


class RayWorkers(Workers):
    """`target` is any one of the outputs."""

    def __init__(self, work: Work, count: int | None, address: str, target: Path) -> None:
        require("ray", extra="ray", purpose="--ray")
        _check_address(address)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        model = find_model(work.model)
        if Path(model.name) in model.paths:
            work = replace(work, model=str(Path(model.name).absolute()))
        self._work = work
        self._crashed_in: set[Path] = set()
        with ExitStack() as stack:
            # A machine that cannot see this file would write to a disk of its own.
            self._marker = stack.enter_context(drafting(target))
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError) as error:
                raise InputError(
                    f"--ray {address}: cannot join the cluster ({error}); "
                    "run this on one of its machines, with its token"
                ) from None
            stack.callback(ray.shutdown)
            cores = int(ray.cluster_resources().get("CPU", 0))
            if not (count or cores):
                raise InputError(f"--ray {address}: the cluster has no cores; if it will grow, add --jobs N")
            log.info("using %d cores on %d Ray nodes", cores, sum(node["Alive"] for node in ray.nodes()))
            # The next file for each core is already queued.
            self.count = count or 2 * cores
            self._remote = ray.remote(num_cpus=1, max_retries=0)(_do)
            self._stack = stack.pop_all()

    def do(self, task: Task, stop: threading.Event) -> Outcome:
        import ray
        from ray import exceptions

        reserved = frozenset(path.absolute() for path in task.reserved)
        task = task._replace(source=task.source.absolute(), target=task.target.absolute(), reserved=reserved)
        for _ in range(ATTEMPTS):
            if stop.is_set():
                return Outcome(interrupted=True)
            shared = [self._marker, *filter(os.path.exists, [task.source])]
            result = self._remote.remote(self._work, shared, task)
            while not (stop.is_set() or ray.wait([result], timeout=_POLL_SECONDS)[0]):
                pass
            # Ray can abort this process over a task that is cancelled as it ends, so a short one may finish.
            if stop.is_set() and not ray.wait([result], timeout=_POLL_SECONDS)[0]:
                ray.cancel(result)
            try:
                outcome, records = ray.get(result)
            except exceptions.TaskCancelledError:
                return Outcome(interrupted=True)
            except exceptions.RayTaskError as error:
                if isinstance(error.cause, UnhazeError):
                    raise error.cause from None
                cause = str(error.cause).strip().rpartition("\n")[2]
                raise UnhazeError(
                    f"a Ray worker failed ({cause}); install this version of unhaze on every machine"
                ) from None
            except exceptions.RayError as error:
                reason = type(error).__name__
                log.warning("%s: its worker was lost (%s)", task.source, reason)
                self._crashed_in.add(real(task.target).parent)
                # It may have ended between naming its output and saying so.
                task = task._replace(exists=True)
            else:
                for record in records:
                    log.log(record.levelno, "%s", record.getMessage())
                return outcome
        return Outcome(
            UnhazeError(f"{task.source}: {ATTEMPTS} workers were lost on it ({reason}); try it without --ray")
        )

    def close(self) -> None:
        self._stack.close()
        for folder in self._crashed_in:
            delete_stale_drafts(folder)


def _check_address(address: str) -> None:
    """Ray itself would try a wrong one for minutes, or start a cluster of its own."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise InputError(
            f"--ray {address}: write the head's HOST:PORT, as `ray start --head` gave it, or auto"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"--ray {address}: no cluster answers ({error.strerror or error}); "
            "check the address, or start one with `ray start --head --disable-usage-stats`"
        ) from None


def _do(work: Work, shared: list[Path], task: Task) -> tuple[Outcome, list[logging.LogRecord]]:
    """In a worker's process, which must see the `shared` files. What it logs goes back with the outcome."""
    global _opened
    queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logger = logging.getLogger("unhaze")
    logger.handlers = [QueueHandler(queue)]
    logger.setLevel(logging.INFO)
    if _opened is None:
        if unseen := [path for path in shared if not os.path.exists(path)]:
            raise InputError(
                f"{unseen[0].parent}: is not shared with {socket.gethostname()}; "
                "mount the inputs and the output at the same paths on every machine"
            )
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray gave it a core, and each core would fill the GPU.
        _opened = LocalWorkers(work, 1, threads=1)
    outcome = _opened.do(task, threading.Event())
    return outcome, [queue.get() for _ in range(queue.qsize())]
