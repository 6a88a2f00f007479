"""How far a run has come, and by which settings. Needs no PyTorch."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from unhaze.base.documents import Document, parse_json

STATE = "resume.state"


class Progress(Document):
    """Batches follow from the seed and the step, so there is no random state to keep."""

    recipe: dict[str, Any]
    # The fingerprint of its footage, which runs of earlier releases lack.
    footage: str | None = None
    step: int = 0
    seconds: float = 0
    best_psnr: float | None = None
    best_step: int | None = None


def read_progress(folder: Path) -> Progress | None:
    """That of the run in `folder`, if it has reached a checkpoint."""
    try:
        with safe_open(folder / STATE, framework="numpy") as file:
            progress = parse_json(Progress, file.get_tensor("progress").tobytes(), folder / STATE)
    except (OSError, SafetensorError):  # A damaged state is reported when the run resumes.
        return None
    return progress if progress.step else None
