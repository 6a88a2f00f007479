"""A step's loss, from its batches and the network: one objective for each kind of head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unhaze.base.info import InferenceSettings
from unhaze.model.base import Network
from unhaze.training.airlight_loss import fog_terms, paired_terms, term_weights
from unhaze.training.config import TrainingConfig
from unhaze.training.data.batches import BatchLoader
from unhaze.training.losses import PAIRED, total_loss
from unhaze.training.probes import with_faults
from unhaze.training.rng import Rng
from unhaze.training.spatial import to_working_size


class Objective(nn.Module):
    """Called with the step, the process's rank and the number of processes. It gives the terms to add up."""

    def __init__(
        self,
        network: Network,
        config: TrainingConfig,
        usage: InferenceSettings,
        batches: BatchLoader,
        bf16: bool,
    ) -> None:
        super().__init__()
        self.network, self.config, self.usage, self.batches, self.bf16 = network, config, usage, batches, bf16

    def mixed(self, function: Callable[[Tensor], Tensor], hazy: Tensor) -> Tensor:
        with torch.autocast(hazy.device.type, torch.bfloat16, enabled=self.bf16):
            return function(hazy)


class OnPictures(Objective):
    """For a network that gives only its picture."""

    def forward(self, *share: int) -> dict[str, Tensor]:
        batch, fog = self.batches.training(*share), self.batches.real_fog(*share)
        weights = self.config.loss
        return {"loss": total_loss(lambda x: self.mixed(self.network, x), batch, weights, self.usage, fog)}


class OnMaps(Objective):
    """For a network with the airlight head."""

    def forward(self, *share: int) -> dict[str, Tensor]:
        batch, fog = self.batches.training(*share), self.batches.probes(*share)
        rng = Rng([self.config.seed, *share, 2], batch.hazy.device)
        # The probes have these faults, which must not become a sign of fog.
        hazy = with_faults(to_working_size(batch.hazy, self.usage), rng)
        shown = torch.cat([hazy, fog.shown, fog.twins]) if fog else hazy
        # Only the network sees the pictures turned, so the losses still know where the ground is.
        turns = int(rng.numpy.integers(1, 4)) if rng.numpy.random() < self.config.data.turned else 0
        shown = shown.rot90(turns, (2, 3)).contiguous()
        maps = self.mixed(self.network.maps, shown).rot90(-turns, (2, 3))
        paired, foggy = maps.contiguous().tensor_split([len(hazy)])
        weights = term_weights(self.config.loss)
        terms = paired_terms(paired, batch, tuple(name for name in PAIRED if weights[name]))
        terms |= fog_terms(foggy, fog) if fog else {}
        return {name: weights[name] * term for name, term in terms.items()}
