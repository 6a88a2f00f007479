"""The side that is taken to be right: the network in PyTorch, in FP32, on the CPU."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from unhaze.export.scopes import ROOT
from unhaze.model.weights import load_network
from unhaze.runtime.backends.base import Images

Watcher = Callable[[str, Images, Images], None]


class Reference:
    software = f"PyTorch {torch.__version__}"

    def __init__(self, model: str | Path) -> None:
        self.name = str(model)
        self._network, self.info = load_network(model)

    def infer(self, images: Images) -> Images:
        with torch.no_grad():
            return self._network(torch.tensor(images)).numpy()

    def maps(self, images: Images) -> Images:
        with torch.no_grad():
            return self._network.maps(torch.tensor(images)).numpy()

    def watch(self, images: Images, watcher: Watcher) -> None:
        """Run, and pass on the path, first input and output of each module as it finishes."""

        def hook(path: str, _: torch.nn.Module, inputs: tuple[torch.Tensor, ...], output: object) -> None:
            if isinstance(output, torch.Tensor):
                watcher(path, inputs[0].numpy(), output.numpy())

        with ExitStack() as hooks:
            for path, module in self._network.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(hook, path or ROOT)))
            self.infer(images)
