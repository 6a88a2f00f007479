"""A run's output folder: checkpoints, curves and sample pictures."""

import logging
import math
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.files import check_input, delete_stale_drafts, write_bytes
from unhaze.base.info import InferenceSettings
from unhaze.model.weights import load_network, save_weights
from unhaze.training.checkpoint import TrainingState
from unhaze.training.progress import STATE
from unhaze.training.synthesis.haze import Batch
from unhaze.training.validation import Validation, validate

log = logging.getLogger(__name__)

BEST, LAST = "best.safetensors", "last.safetensors"
STEPS_PER_POINT = 20


def diverged(step: int, folder: Path) -> UnhazeError:
    return UnhazeError(
        f"step {step}: training keeps giving NaN or infinity; the checkpoints in {folder} are unharmed, "
        "so lower `optimizer.rate` and start a new run"
    )


class RunFolder:
    """Entering it takes the folder for this run alone, and brings `state` to where the folder left off."""

    def __init__(
        self, folder: Path, state: TrainingState, usage: InferenceSettings, terms: str | None
    ) -> None:
        self._folder, self._state, self._usage, self._terms = folder, state, usage, terms
        self._metrics: list[dict[str, float]] = []

    def __enter__(self) -> "RunFolder":
        folder = self._folder
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
                delete_stale_drafts(folder)
            except Timeout:
                raise InputError(f"{folder}: another run is using it; choose another `output`") from None
            except OSError as error:
                raise InputError(
                    f"{folder}: cannot be written ({error.strerror}); choose another `output`"
                ) from None
            self._resume()
            # Curves past the checkpoint are hidden, since those steps are taken again.
            writer = SummaryWriter(folder / "tensorboard", purge_step=self._state.progress.step + 1)
            self._writer = stack.enter_context(writer)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def log_step(self, metrics: dict[str, float]) -> None:
        self._metrics.append(metrics)
        if self._state.progress.step % STEPS_PER_POINT == 0:
            self._write_metrics()

    def log_baseline(self, sets: dict[str, list[Batch]]) -> None:
        """Score the weights that the run starts from, so that a user can tell whether it helped."""
        validation = validate(self._state.ema, sets, self._usage)
        self._write_validation(validation)
        self._log_scores(validation)

    def rescore_best(self, sets: dict[str, list[Batch]]) -> None:
        """The held-out haze differs between releases, so a stored score may not compare with new ones."""
        if (path := self._folder / BEST).exists():
            device = next(self._state.ema.parameters()).device
            validation = validate(load_network(path)[0].to(device), sets, self._usage)
            self._state.update_progress(best_psnr=next(iter(validation.scores.values())))

    def checkpoint(self, sets: dict[str, list[Batch]]) -> None:
        """Validate, and write the weights before the state: a run killed in between writes them again."""
        state, step = self._state, self._state.progress.step
        validation = validate(state.ema, sets, self._usage)
        if not state.is_finite() or any(map(math.isnan, validation.scores.values())):
            raise diverged(step, self._folder)
        psnr, best = next(iter(validation.scores.values())), state.progress.best_psnr
        if best is None or psnr >= best:
            save_weights(state.ema, self._usage, self._folder / BEST, self._terms)
            state.update_progress(best_psnr=psnr, best_step=step)
        save_weights(state.ema, self._usage, self._folder / LAST, self._terms)
        self._write_metrics()
        self._write_validation(validation)
        write_bytes(self._folder / STATE, state.snapshot())
        self._log_scores(validation)

    def _write_validation(self, validation: Validation) -> None:
        step = self._state.progress.step
        for name, score in validation.scores.items():
            self._writer.add_scalar(f"psnr/{name}", score, step)
        for name, sample in validation.samples.items():
            self._writer.add_image(name, sample, step)
        self._writer.flush()

    def _log_scores(self, validation: Validation) -> None:
        progress = self._state.progress
        summary = ", ".join(f"{name} {score:.2f} dB" for name, score in validation.scores.items())
        log.info("step %d, %.1f min: %s", progress.step, progress.seconds / 60, summary)

    def _resume(self) -> None:
        path = self._folder / STATE
        if path.exists():
            check_input(path)
            self._state.restore(path.read_bytes(), path)
        elif any((self._folder / name).exists() for name in (BEST, LAST)):
            raise InputError(
                f"{self._folder}: holds weights but no {STATE} to go on from; choose another `output`"
            )
        else:
            write_bytes(path, self._state.snapshot())
        for unfinished in self._folder.glob(".unhaze-*"):
            unfinished.unlink()

    def _write_metrics(self) -> None:
        for name in self._metrics[0] if self._metrics else ():
            mean = sum(metrics[name] for metrics in self._metrics) / len(self._metrics)
            self._writer.add_scalar(f"training/{name}", mean, self._state.progress.step)
        self._metrics.clear()
