"""Depth for clear footage that has none, from a pretrained model. It is slow, so each result is cached."""

import hashlib
import io
import logging
import threading
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from unhaze.base.errors import InputError, require
from unhaze.base.files import cache_folder, write_bytes
from unhaze.picture.frames.frame import Floats, Plane
from unhaze.training.synthesis.depth import sky

log = logging.getLogger(__name__)

# At 256 pixels a side, DPT's depth is unreliable.
SIDE = 384
# The nearest things over the farthest. The model says which are nearer, but not by how much.
NEARNESS_RANGE = 8


class DepthModel:
    """A DPT model from Hugging Face, such as Intel/dpt-large. Threads may share it."""

    def __init__(self, name: str, device: torch.device) -> None:
        require("transformers", extra="depth", purpose="`data.depth_model`")
        self._name, self._device = name, device
        self._folder = cache_folder("depth")
        self._lock = threading.Lock()
        self._check()

    def distances(self, rgb: Plane) -> Floats:
        """(height, width), with a median of 1."""
        key = hashlib.sha256(repr((self._name, rgb.shape)).encode() + rgb.tobytes()).hexdigest()[:32]
        path = self._folder / f"{key}.npy"
        picture = torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255
        with self._lock:
            if not path.exists():
                np.save(data := io.BytesIO(), self._nearness(picture).half().numpy())
                write_bytes(path, data.getvalue())
        # The model takes some white skies for a wall.
        nearness = np.load(path) * (1 - sky(picture)[0, 0].numpy())
        distances = 1 / (1 + (NEARNESS_RANGE - 1) * nearness)
        return distances / np.median(distances)

    def _check(self) -> None:
        from transformers import AutoConfig

        try:
            kind = AutoConfig.from_pretrained(self._name).model_type
        except (OSError, ValueError) as error:
            raise InputError(
                f"data.depth_model: cannot load {self._name} ({str(error).splitlines()[0]}); "
                "name a Hugging Face model or its folder, such as Intel/dpt-large"
            ) from None
        if kind != "dpt":
            raise InputError(f"data.depth_model: {self._name} is not a DPT model; use Intel/dpt-large")

    @torch.no_grad()
    def _nearness(self, picture: torch.Tensor) -> torch.Tensor:
        """From 0 for the farthest to 1 for the nearest."""
        seen = F.interpolate(picture.to(self._device), (SIDE, SIDE), mode="bilinear", antialias=True)
        found = self._network(pixel_values=2 * seen - 1).predicted_depth[None].float().cpu()
        found = F.interpolate(found, picture.shape[2:], mode="bilinear", antialias=True)[0, 0]
        found = found - found.min()
        return (found / found.quantile(0.98).clamp(min=1e-6)).clamp(max=1)

    @cached_property
    def _network(self) -> Any:
        from transformers import DPTForDepthEstimation

        log.info("estimating depth with %s; it is kept in %s", self._name, self._folder)
        return DPTForDepthEstimation.from_pretrained(self._name, use_safetensors=True).to(self._device).eval()
