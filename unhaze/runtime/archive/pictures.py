"""`unhaze image`: stills and trees of them, into a file or a folder."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import cv2

from unhaze.base.catalog import find_model
from unhaze.base.errors import InputError
from unhaze.base.files import check_input, check_not_url, claiming
from unhaze.base.info import Mode
from unhaze.media.containers import STILL_FORMATS, is_still
from unhaze.media.stills import read_pages, still_format, write_pages
from unhaze.runtime.archive.listing import Listing, Task
from unhaze.runtime.archive.mirror import mirror
from unhaze.runtime.archive.workers import Outcome, Work
from unhaze.runtime.config.endpoints import File
from unhaze.runtime.dehaze.correctors import Corrector
from unhaze.runtime.dehaze.stream import dehaze_still
from unhaze.runtime.files.batch import explained
from unhaze.runtime.files.results import Result


def dehaze_pictures(
    inputs: Sequence[Path],
    output: str,
    *,
    model: str | None = None,
    backend: str = "auto",
    mode: Mode | None = None,
    strength: float = 1.0,
    overwrite: bool = False,
    skip_existing: bool = False,
    jobs: int | None = None,
    ray: str | None = None,
) -> None:
    """`inputs` may be folders. If a picture is bad, it raises once all the others are done."""
    if output == "-":
        raise InputError("only `unhaze stream` writes to stdout; name a picture or a folder")
    # Each thread silences Pillow while it reads, and would put back the filters that another had changed.
    with Listing("pictures") as listing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        _list(listing, list(dict.fromkeys(inputs)), Path(output), into_folder=output.endswith("/"))
        listing.check(find_model(model).paths, overwrite=overwrite, skip_existing=skip_existing)
        result_of = partial(_result_of, overwrite=overwrite, skip_existing=skip_existing)
        mirror(
            listing,
            Work(partial(_dehaze, strength, result_of), model, backend, mode),
            result_of,
            skip_existing=skip_existing,
            jobs=jobs,
            local_jobs=cv2.getNumberOfCPUs(),
            ray=ray,
            stop=threading.Event(),
        ).finish()


def _list(listing: Listing, inputs: list[Path], output: Path, *, into_folder: bool) -> None:
    check_not_url(output)
    if len(inputs) == 1 and not inputs[0].is_dir():
        check_input(inputs[0])
        if output.suffix and not (into_folder or output.is_dir()):
            still_format(output)
            listing.add(inputs[0], output)
            return
    if not output.is_dir() and (os.path.exists(output) or output.suffix.lower() in STILL_FORMATS):
        raise InputError(f"{output}: is a file's name, and these pictures go into a folder; name a folder")
    for path in inputs:
        if path.is_dir():
            listing.add_tree(path, output, is_still, lambda source: source.name)
        else:
            listing.add(path, output / path.name)


def _result_of(task: Task, *, overwrite: bool, skip_existing: bool) -> Result:
    return Result(
        File.at(task.source),
        File.at(task.target),
        overwrite=task.exists and not skip_existing,
        overwrite_own=overwrite,
        skip_existing=skip_existing,
    )


def _dehaze(
    strength: float,
    result_of: Callable[[Task], Result],
    task: Task,
    corrector: Corrector,
    stop: threading.Event,
) -> Outcome:
    if stop.is_set():
        return Outcome(interrupted=True)
    try:
        result, pages = result_of(task), read_pages(task.source)
        first = next(pages)  # An unreadable picture then leaves no folder behind.
        with claiming(task.target, stop) as claimed:
            if not claimed:
                return Outcome(interrupted=True)
            if why := result.skips():  # Another run may have made it meanwhile.
                return Outcome(skipped=why)
            dehazed = (
                page.showing(dehaze_still(corrector, page.frame, task.source, strength))
                for page in chain([first], pages)
            )
            write_pages(dehazed, task.target)
            result.record({task.target: task.target})
        return Outcome(result.source_change())
    except Exception as error:
        return Outcome(explained(str(task.source), error))
