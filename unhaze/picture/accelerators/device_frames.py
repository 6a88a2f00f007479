"""Frames in GPU memory, and their way there and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unhaze.base.info import Size
from unhaze.kernels.device import Device, Stream
from unhaze.picture.accelerators.native import frame_struct
from unhaze.picture.frames.frame import Frame


class DeviceFrame:
    """Planes in GPU memory, as pairs of an address and a pitch in bytes. `owner` is kept while they are used.

    `rgb_to_yuv` is as in `Frame`.
    """

    def __init__(
        self,
        layout: int,
        size: Size,
        planes: Sequence[tuple[int, int]],
        rgb_to_yuv: NDArray[np.float64],
        owner: Any = None,
    ) -> None:
        self.owner = owner
        self.struct = frame_struct(layout, size, planes, rgb_to_yuv)


def allocate_like(device: Device, frame: Frame) -> DeviceFrame:
    """Room for a frame of the same format, with its planes packed in one buffer."""
    buffer = device.allocate(sum(plane.nbytes for plane in frame.planes))
    planes, address = [], buffer.address
    for plane in frame.planes:
        planes.append((address, plane.nbytes // len(plane)))
        address += plane.nbytes
    return DeviceFrame(frame.layout, frame.size, planes, frame.rgb_to_yuv, buffer)


def upload(device: Device, frames: Sequence[Frame]) -> list[DeviceFrame]:
    """Each frame is on its way to the GPU while the next is being staged."""
    copies = [allocate_like(device, frame) for frame in frames]
    with device.stream() as stream:
        for frame, copy in zip(frames, copies, strict=True):
            staging = device.allocate_pinned(copy.owner.size)
            staged = frame.in_block(staging.view(frame.planes[0].dtype))
            for target, plane in zip(staged.planes, frame.planes, strict=True):
                target[...] = plane
            stream.copy(copy.owner, staging)
    return copies


def download(device: Device, stream: Stream, source: DeviceFrame, like: Frame) -> Frame:
    """Wait for the stream's work, and fetch a frame that `allocate_like` made."""
    staging = device.fetch(stream, source.owner)
    stream.finish()
    # The caller may keep any number of frames, even after the device is closed, so none stays pinned.
    return like.in_block(staging.view(like.planes[0].dtype).copy())
