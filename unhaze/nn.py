"""The dehazer as a PyTorch module, to train together with what comes after it."""

from pathlib import Path

import torch
from torch import Tensor

from unhaze.base.catalog import FALLBACK_SIZE, terms_of
from unhaze.base.errors import InputError
from unhaze.base.info import MIN_SIDE, GraphInfo
from unhaze.base.releases import RESEARCH_ONLY
from unhaze.model.weights import load_network, save_weights
from unhaze.picture.pixels import Pixels
from unhaze.picture.steps import Settings, State, dehaze_alone, observe
from unhaze.runtime.api.pictures import check_scale

__all__ = ["Dehaze"]


class Dehaze(torch.nn.Module):
    """Dehazes RGB floats from 0 to 1, (N, 3, H, W), each picture as `dehaze_images` would.

        model = torch.nn.Sequential(unhaze.nn.Dehaze(), detector)

    `model` is a preset or a weights file. Gradients reach the input and the weights, which are in `network`.
    It starts in evaluation mode.
    """

    def __init__(self, model: str | Path | None = None) -> None:
        super().__init__()
        self.network, info = load_network(model)
        if not info.trained:
            raise InputError(f"{model}: has no trained weights; make some with `unhaze train`")
        graph = GraphInfo(size=info.usage.working_size or FALLBACK_SIZE)
        self._info = info.model_copy(update={"graph": graph})
        self.eval()

    def forward(self, hazy: Tensor) -> Tensor:
        """The result has the input's type. Only the network, under autocast, works in less than FP32."""
        seen = self._seen(hazy)
        return self._applied(hazy, self._run_network(seen)) if len(hazy) else hazy.clone()

    def save(self, path: str | Path) -> None:
        """Write the weights as a .safetensors file, which every command takes as its model."""
        if Path(path).suffix.lower() != ".safetensors":
            raise InputError(f"{path}: would not be known as weights; end its name with .safetensors")
        terms = RESEARCH_ONLY if terms_of(self._info) == RESEARCH_ONLY else None
        save_weights(self.network, self._info.usage, Path(path), terms)

    # The steps before and after the network branch on what the pictures hold, so they are not compiled.
    @torch.compiler.disable
    def _seen(self, hazy: Tensor) -> Tensor:
        """What `dehaze_alone` will ask the network about."""
        self._check(hazy)
        if not len(hazy):
            return hazy
        pixels, usage = Pixels(hazy.float()), self._info.usage
        check_scale(pixels.rgb.detach(), "tensor")
        size = usage.working_size if usage.mode == "guided" else None
        view = observe(State(), pixels, 0.0, Settings(size, usage.clear_below)).view
        assert view
        return view.overlay.hide(pixels, size or pixels.size)

    def _run_network(self, seen: Tensor) -> Tensor:
        network, on_maps = self.network, self._info.runs_on_maps
        tensors = [*network.named_parameters(), *network.named_buffers()]
        # After `.half()`, since parts of the network cannot work in it.
        cast = {name: t.float() for name, t in tensors if t.is_floating_point() and t.dtype != torch.float32}
        if not cast:
            return network.maps(seen) if on_maps else network(seen)
        output = torch.func.functional_call(network, cast, (seen, on_maps))
        return output[1] if on_maps else output

    @torch.compiler.disable
    def _applied(self, hazy: Tensor, output: Tensor) -> Tensor:
        clear, haze = dehaze_alone(hazy.float(), lambda _: output.float(), self._info)
        # An empty sum gives the weights a gradient of 0 in clear weather, where they would have none.
        clear = clear + output[:0].sum()
        # A camera's frame passes through a failed network, but training must learn of it.
        return torch.where(haze.isnan(), torch.nan, clear).to(hazy.dtype)

    def _check(self, hazy: Tensor) -> None:
        if not (torch.is_tensor(hazy) and hazy.is_floating_point()):
            kind = hazy.dtype if torch.is_tensor(hazy) else type(hazy).__name__
            raise InputError(f"Dehaze takes a tensor of floats from 0 to 1, not {kind}; convert it")
        least = MIN_SIDE if self._info.usage.mode == "native" else 1
        if hazy.ndim != 4 or hazy.shape[1] != 3 or min(hazy.shape[2:]) < least:
            raise InputError(
                f"a tensor of shape {tuple(hazy.shape)} is not a batch of RGB; "
                f"give (N, 3, height, width), with sides of {least} or more"
            )
