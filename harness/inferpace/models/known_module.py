"""The network of `known_model` as a PyTorch module. Only a worker runs this file."""

from typing import Any

import numpy as np
import torch
from torch import nn


def build(weights: str, pool: int) -> Any:
    """The module with the weights in that file."""
    with np.load(weights) as arrays:
        first, second, dense = (torch.from_numpy(arrays[n]) for n in ("first", "second", "dense"))
    layers = [nn.Conv2d(*one.shape[1::-1], 3, padding=1, bias=False) for one in (first, second)]
    layers.append(nn.Linear(*dense.shape[::-1], bias=False))
    for layer, weight in zip(layers, (first, second, dense), strict=True):
        layer.weight.data = weight
    relu = nn.ReLU()
    return nn.Sequential(
        layers[0], relu, layers[1], relu, nn.AvgPool2d(pool), nn.Flatten(), layers[2]
    )
