"""The large models in PyTorch, as its users write them for speed."""

import torch
from torch import nn

from benchmarks.pytorch import normalized_conv
from benchmarks.workloads import IMAGENET_CLASSES, Transformer, Workload


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normalized_conv(inputs, width, 1), nn.ReLU(inplace=True),
            normalized_conv(width, width, 3, stride), nn.ReLU(inplace=True),
            normalized_conv(width, 4 * width, 1),
        )  # fmt: skip
        self.shortcut = nn.Identity()
        if inputs != 4 * width:
            self.shortcut = normalized_conv(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def head(inputs: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, IMAGENET_CLASSES)]


def resnet50(workload: Workload) -> list[nn.Module]:
    parts, inputs = [normalized_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in workload.sizes:
        for block in range(blocks):
            parts.append(Bottleneck(inputs, width, 1 if block else stride))
            inputs = 4 * width
    return [*parts, *head(inputs)]


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def mobilenet(workload: Workload) -> list[nn.Module]:
    def activated(inputs: int, channels: int, *settings: int) -> list[nn.Module]:
        return [normalized_conv(inputs, channels, *settings), nn.ReLU6(inplace=True)]

    parts, inputs = activated(3, 32, 3, 2), 32
    for width, blocks, stride, expansion in workload.sizes:
        for block in range(blocks):
            wide = expansion * inputs
            body = activated(inputs, wide, 1) if expansion > 1 else []
            body += activated(wide, wide, 3, 1 if block else stride, wide)
            body.append(normalized_conv(wide, width, 1))
            parts.append(Residual(*body) if block else nn.Sequential(*body))
            inputs = width
    return [*parts, *activated(inputs, 1280, 1), *head(1280)]


class Embeddings(nn.Module):
    def __init__(self, tokens: int, positions: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(tokens, width)
        self.positions = nn.Parameter(0.02 * torch.randn(positions, width))
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.tokens(x) + self.positions


class Attention(nn.Module):
    def __init__(self, sizes: Transformer, is_causal: bool) -> None:
        super().__init__()
        self.heads, self.is_causal = sizes.heads, is_causal
        self.packed = nn.Linear(sizes.width, 3 * sizes.width)
        self.output = nn.Linear(sizes.width, sizes.width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.packed(x).chunk(3, dim=-1)
        query, key, value = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in parts)
        y = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal)
        return self.output(y.transpose(1, 2).flatten(2))


class MeanOverSteps(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(dim=1)


def blocks(workload: Workload, is_causal: bool) -> list[nn.Module]:
    width = workload.sizes.width
    parts: list[nn.Module] = [Embeddings(workload.tokens, workload.sample_shape[0], width)]
    for _ in range(workload.sizes.blocks):
        dense = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        parts.append(Residual(nn.LayerNorm(width), Attention(workload.sizes, is_causal)))
        parts.append(Residual(nn.LayerNorm(width), *dense))
    return [*parts, nn.LayerNorm(width)]


def gpt(workload: Workload) -> list[nn.Module]:
    return [*blocks(workload, True), nn.Linear(workload.sizes.width, workload.tokens, bias=False)]


def encoder(workload: Workload) -> list[nn.Module]:
    return [*blocks(workload, False), MeanOverSteps(), nn.Linear(workload.sizes.width, 2)]


LARGE = {"resnet50": resnet50, "mobilenet": mobilenet, "gpt": gpt, "encoder": encoder}
