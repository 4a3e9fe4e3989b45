"""Train segmentation_models.pytorch's U-Net on an ImageNet ResNet-18 for a set time, and print its validation scores.

RIVAL_PYTHON benchmarks/rivals/unet.py DATA MINUTES

DATA holds train/ and val/, each with RGB/, GT/ and perhaps depth/, which becomes a fourth channel.
"""

import json
import math
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional
from torchvision.transforms import v2

from visionkit.saliency import SaliencyMetrics

SIZE, BATCH, RATE = 224, 8, 1e-3


def unet(channels: int, pretrained: bool = True) -> torch.nn.Module:
    weights = "imagenet" if pretrained else None
    return smp.Unet("tu-resnet18.a1_in1k", encoder_weights=weights, in_channels=channels, classes=1)


def inputs(path: Path) -> torch.Tensor:
    """The colour image at `path` and its depth, as (channels, SIZE, SIZE)."""
    planes = [(cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (SIZE, SIZE)) / 255 - 0.45) / 0.225]
    if (beside := path.parent.with_name("depth") / f"{path.stem}.png").exists():
        depth = cv2.resize(cv2.imread(beside, cv2.IMREAD_ANYDEPTH), (SIZE, SIZE)).astype(np.float32)
        planes.append(cv2.normalize(depth, None, -2, 2, cv2.NORM_MINMAX))
    return torch.from_numpy(np.dstack(planes)).permute(2, 0, 1).float()


def read(folder: Path) -> list[tuple[torch.Tensor, torch.Tensor]]:
    paths = sorted((folder / "RGB").iterdir())
    masks = [cv2.imread(folder / "GT" / f"{path.stem}.png", cv2.IMREAD_GRAYSCALE) > 128 for path in paths]
    return [(inputs(path), torch.from_numpy(mask).float()[None]) for path, mask in zip(paths, masks, strict=True)]


def main(data: str, minutes: str) -> None:
    torch.manual_seed(0)
    train = [torch.cat([image, v2.functional.resize(mask, [SIZE, SIZE])]) for image, mask in read(Path(data, "train"))]
    augment = v2.Compose([v2.RandomResizedCrop(SIZE, scale=(0.7, 1)), v2.RandomHorizontalFlip()])
    network = unet(len(train[0]) - 1).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), RATE)
    start, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / 60 / float(minutes)) < 1:
        optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * progress)) / 2
        batch = torch.stack([augment(train[index]) for index in torch.randperm(len(train))[:BATCH]])
        logits = network(batch[:, :-1].contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, batch[:, -1:]).backward()
        optimizer.step()
        steps += 1
    metrics = SaliencyMetrics()
    with torch.inference_mode():
        for image, mask in read(Path(data, "val")):
            logits = functional.interpolate(network.eval()(image[None]), mask.shape[1:], mode="bilinear")
            metrics.update(logits[0].sigmoid(), mask)
    scores = {name: float(metrics.compute()[name]) for name in ("s_measure", "mae")}
    print(json.dumps(scores | {"epochs": round(steps * BATCH / len(train))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
