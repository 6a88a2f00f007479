"""What a camera adds to a picture, (N, 3, H, W) in [0, 1]."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unhaze.training.rng import Rng

BLOCK = 8
RGB_TO_YUV = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))


def saturate(images: Tensor, rng: Rng) -> Tensor:
    """Deepen colours, often until a channel has nothing left. Pictures that share a row are treated alike."""
    pictures = images.unflatten(1, (-1, 3))
    amount = rng.uniform(len(images), 0.7, 1.6).clamp(min=1)[..., None]
    return pictures.mean(2, keepdim=True).lerp(pictures, amount).flatten(1, 2)


def blotches(like: Tensor, rng: Rng) -> Tensor:
    """Faint patches of tint to add, as a lens and a codec leave them in fog. They change no brightness."""
    patches = torch.cat([rng.smooth_noise(like, cells) for cells in (5, 7, 6)], 1)
    return rng.uniform(len(like), 0, 0.012) * (patches - patches.mean(1, keepdim=True))


def add_noise(images: Tensor, rng: Rng) -> Tensor:
    """Read noise, and shot noise that grows with the light."""
    spread = rng.log_uniform(len(images), 0.001, 0.012) * (0.3 + images).sqrt()
    return torch.addcmul(images, spread, rng.normal(*images.shape)).clamp_(0, 1)


def compress(images: Tensor, rng: Rng) -> Tensor:
    """Quantise the cosine transform of each block, as JPEG and video codecs do."""
    count, _, height, width = images.shape
    index = torch.arange(BLOCK, device=images.device)
    basis = F.normalize(torch.cos(torch.pi / BLOCK * index[:, None] * (index + 0.5)), dim=1)
    to_yuv, cosines = torch.tensor(RGB_TO_YUV, device=images.device), torch.kron(basis, basis)
    transform = torch.kron(to_yuv, cosines)
    inverse = torch.kron(to_yuv.inverse().contiguous(), cosines.T.contiguous())
    coarseness = (1 + (index[:, None] + index) / 4).flatten().repeat(3).view(-1, 1, 1)
    step = rng.log_uniform(count, 0.004, 0.03) * coarseness

    padded = F.pad(images, (0, -width % BLOCK, 0, -height % BLOCK), mode="replicate")
    spectrum = torch.einsum("fp,nphw->nfhw", transform, F.pixel_unshuffle(padded, BLOCK))
    blocks = torch.einsum("pf,nfhw->nphw", inverse, (spectrum / step).round() * step)
    return F.pixel_shuffle(blocks, BLOCK)[..., :height, :width].clamp(0, 1)


def codec_error(images: Tensor, rng: Rng) -> Tensor:
    """What shrinking leaves of the bands and blocks that JPEG put in a larger picture, to be added."""
    errors = []
    for image in (255 * images).flip(1).permute(0, 2, 3, 1).contiguous().cpu().numpy():
        size = np.multiply(image.shape[1::-1], rng.numpy.uniform((1.6, 1.1), (3.2, 2))).astype(int)
        large, quality = cv2.resize(image, size), int(rng.numpy.integers(25, 90))
        file = cv2.imencode(".jpg", cv2.convertScaleAbs(large), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        error = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR)) - large
        errors.append(cv2.resize(error, image.shape[1::-1], interpolation=cv2.INTER_AREA))
    return images.new_tensor(np.array(errors)).permute(0, 3, 1, 2).flip(1) / 255
