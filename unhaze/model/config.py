"""The settings that all networks share. A network's settings are stored in its weights file."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from unhaze.base.documents import Section

# Blocks in each of the U-Net's seven layers: three down, the bottom, three up.
Depths = Annotated[tuple[Annotated[int, Field(ge=0, le=64)], ...], Field(min_length=7, max_length=7)]
Width = Annotated[int, Field(ge=4, le=512)]


class NetworkConfig(Section):
    # The side of the squares of pixels that the U-Net works on; see `cells`. The papers' is 1.
    cell: int = Field(default=1, ge=1, le=16)
    # What the cells give. affine: free gains and offsets; see `cells`. airlight: see `airlight`.
    head: Literal["affine", "airlight"] = "affine"

    @model_validator(mode="after")
    def _head_has_cells(self) -> "NetworkConfig":
        if self.head == "airlight" and self.cell == 1:
            raise ValueError("the airlight head works on cells; set `cell` to 8")
        return self
