"""The presets' weights as earlier releases shipped them. Users' files name them by their hash."""

from typing import NamedTuple

RESEARCH_ONLY, APACHE = "research only", "Apache 2.0"


class ReleasedWeights(NamedTuple):
    preset: str
    commit: str
    terms: str
    # A name under which the next release still shipped them.
    alias: str | None = None

    def __str__(self) -> str:
        return f"the weights that {self.preset} had in release {self.commit}"

    @property
    def how_to_get(self) -> str:
        shipped, saved = f"unhaze/weights/{self.preset}.safetensors", f"{self.preset}-{self.commit}"
        return f"run `git show {self.commit}:{shipped} > {saved}.safetensors` in the unhaze checkout"


# Oldest first. Add a preset's weights here when they are released.
RELEASED = {
    "da07213cb8402942640526b2bcab4e5e4d7602af437d9675914c63ca54b42052": ReleasedWeights(
        "fourier-rwkv-small", "7c57402", RESEARCH_ONLY, "fourier-rwkv-small-base"
    ),
    "f5095e4b6912fc28681ec6b69ac67632d8cb58e0b1ca64a2fec1ae705e8b660e": ReleasedWeights(
        "laplace-mamba-small", "7c57402", RESEARCH_ONLY, "laplace-mamba-small-base"
    ),
    "4c562f8ffb2e7d1bd157af0843c6d4212256b891247ae285b9e080004ab6096c": ReleasedWeights(
        "fourier-rwkv-small", "5d757b7", RESEARCH_ONLY
    ),
    "eaad008bc5b2aba05cf7a4e2ccf181fa7873c09f94e6f5a39ad158c6771a552f": ReleasedWeights(
        "laplace-mamba-small", "5d757b7", RESEARCH_ONLY
    ),
    "a96bafe059033986749914daf019de803115d780c633a573282e601842311113": ReleasedWeights(
        "fourier-rwkv-open", "5d757b7", APACHE
    ),
}


def released_as(name: str) -> list[ReleasedWeights]:
    """All the weights that a model's name has stood for, oldest first."""
    return [weights for weights in RELEASED.values() if name.lower() in (weights.preset, weights.alias)]
