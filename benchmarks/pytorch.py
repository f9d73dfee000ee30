"""One workload in PyTorch, on the CPU: python -m benchmarks.pytorch WORKLOAD [--setup SETUP]"""

import torch
from torch import nn

from benchmarks.workloads import CLASSES, VOCABULARY, Task, megabytes, report


def normalized_conv(
    inputs: int, channels: int, size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, channels, size, stride, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class Block(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.first = normalized_conv(inputs, channels, stride=stride)
        self.second = normalized_conv(channels, channels)
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = normalized_conv(inputs, channels, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.shortcut(x))


class LastState(nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[1][0][0]


MODELS = {
    "tiny": lambda: [nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, CLASSES)],
    "mlp": lambda: [
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, CLASSES),
    ],
    "cnn": lambda: [
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Dropout(0.5), nn.Flatten(), nn.Linear(1600, CLASSES),
    ],
    "resnet": lambda: [
        normalized_conv(3, 32), nn.ReLU(), Block(32, 32, 1), Block(32, 64, 2), Block(64, 128, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, CLASSES),
    ],
    "lstm": lambda: [
        nn.Embedding(VOCABULARY, 128), LastState(128, 256, batch_first=True),
        nn.Linear(256, CLASSES),
    ],
}  # fmt: skip


def size_of(model: nn.Module) -> int:
    """PyTorch's LSTM has a second bias, which only ever appears added to the first."""
    return sum(each.numel() for key, each in model.named_parameters() if "bias_hh" not in key)


def main(task: Task) -> None:
    """Beyond "plain", the set-ups have channels-last and a fused optimiser."""
    torch.manual_seed(0)
    workload, tuned = task.workload, task.setup != "plain"
    x, y = map(torch.from_numpy, workload.data())
    layout = torch.channels_last if tuned and x.ndim == 4 else torch.preserve_format
    x = x.to(memory_format=layout)
    resident = megabytes()
    model = nn.Sequential(*MODELS[task.name]()).to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=tuned or None)
    forward = torch.compile(model, mode="reduce-overhead") if task.setup == "compiled" else model

    def epoch() -> float:
        total = torch.zeros(())
        for rows in torch.randperm(len(x)).split(workload.batch_size):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(forward(x[rows]), y[rows])
            loss.backward()
            optimizer.step()
            total += loss.detach()
        return total.item() / workload.steps

    report(workload, epoch, lambda: size_of(model), resident)


if __name__ == "__main__":
    main(Task.parsed("tuned", "compiled"))
