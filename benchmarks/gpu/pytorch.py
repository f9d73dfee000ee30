"""One workload in PyTorch on a GPU: python -m benchmarks.gpu.pytorch WORKLOAD [--setup compiled]

Both set-ups have cuDNN's autotuning, channels-last, a fused optimiser, and autocast where the
workload has bfloat16. "compiled" compiles all from the gather of the batch to the loss, and replays
the whole step, with the update, as one CUDA graph.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks import workloads
from benchmarks.gpu.clock import FIRST_STEPS, Clock
from benchmarks.gpu.pytorch_models import LARGE
from benchmarks.keras_models import channels_last
from benchmarks.pytorch import MODELS, size_of
from benchmarks.workloads import Task

# It takes the rows of a batch, trains on them, and gives the loss.
Step = Callable[[torch.Tensor], torch.Tensor]


def compiler(task: Task) -> Callable[[Any], Any]:
    """The default mode: "reduce-overhead" would make graphs of its own, which omit the update."""
    return torch.compile if task.setup == "compiled" else lambda function: function


def adam_options(task: Task) -> dict[str, bool]:
    return {"fused": True, "capturable": task.setup == "compiled"}


def minimize(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def classifier(task: Task, clock: Clock, place: str) -> tuple[nn.Module, Step]:
    workload = task.workload
    x, y = torch.from_numpy(clock.x).to(place), torch.from_numpy(clock.y).to(place)
    model = nn.Sequential(*(LARGE[task.name](workload) if workload.sizes else MODELS[task.name]()))
    model.to(place, memory_format=torch.channels_last)
    weights, optimizer = model.parameters(), None
    if not workload.sizes:
        optimizer = torch.optim.Adam(weights, **adam_options(task))
    elif workload.tokens:
        rate, decay = workload.sizes.learning_rate, workloads.WEIGHT_DECAY
        optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay, **adam_options(task))
    else:
        optimizer = torch.optim.SGD(
            weights, workloads.LEARNING_RATE, workloads.MOMENTUM, fused=True
        )

    @compiler(task)
    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        batch = x[rows].permute(0, 3, 1, 2) if x.ndim == 4 else x[rows]
        return nn.functional.cross_entropy(model(batch).flatten(0, -2), y[rows].flatten())

    if workload.sizes:  # CUDA graphs need the cache off, and no weight is used twice
        loss_of = torch.autocast(place, torch.bfloat16, cache_enabled=False)(loss_of)
    return model, lambda rows: minimize(loss_of(rows), optimizer)


def gan(task: Task, clock: Clock, place: str) -> tuple[nn.Module, Step]:
    x, latent = torch.from_numpy(clock.x).to(place), workloads.LATENT
    generator = nn.Sequential(nn.Linear(latent, 128), nn.ReLU(), nn.Linear(128, 64), nn.Sigmoid())
    critic = nn.Sequential(nn.Linear(64, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))
    model = nn.ModuleList([generator, critic]).to(place)
    settings = {"lr": workloads.GAN_RATE, "betas": (workloads.GAN_BETA, 0.999)} | adam_options(task)
    for_generator, for_critic = (torch.optim.Adam(each.parameters(), **settings) for each in model)
    clock.draw = lambda z: generator(torch.from_numpy(z).to(place)).numpy(force=True)

    @compiler(task)
    def draw(rows: torch.Tensor) -> torch.Tensor:
        return generator(torch.randn(len(rows), latent, device=place))

    @compiler(task)
    def critic_loss(rows: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
        softplus = nn.functional.softplus
        return softplus(-critic(x[rows])).mean() + softplus(critic(fake)).mean()

    @compiler(task)
    def generator_loss(fake: torch.Tensor) -> torch.Tensor:
        return nn.functional.softplus(-critic(fake)).mean()

    def step(rows: torch.Tensor) -> torch.Tensor:
        fake = draw(rows)
        minimize(critic_loss(rows, fake.detach()), for_critic)
        critic.requires_grad_(False)
        loss = minimize(generator_loss(fake), for_generator)
        critic.requires_grad_(True)
        return loss

    return model, step


class Loop:
    """Shuffles on the device, and sums the loss there."""

    def __init__(self, task: Task, step: Step, place: str) -> None:
        self.step, shape = step, (task.workload.steps, task.workload.batch_size)
        self.order = torch.zeros(shape, dtype=torch.int64, device=place)
        self.total = torch.zeros((), device=place)

    def train(self, steps: int) -> float:
        torch.randperm(self.order.numel(), out=self.order.view(-1))
        self.total.zero_()
        self.take(steps)
        return self.total.item() / steps

    def take(self, steps: int) -> None:
        for rows in self.order[:steps]:
            self.total += self.step(rows)


class GraphLoop(Loop):
    """A counter on the device picks the batch, so a step is one launch and nothing else."""

    def __init__(self, task: Task, step: Step, place: str) -> None:
        super().__init__(task, step, place)
        self.at = torch.zeros(1, dtype=torch.int64, device=place)
        self.replay: Callable[[], None] | None = None

    def next_step(self) -> None:
        self.total += self.step(self.order.index_select(0, self.at).view(-1))
        self.at += 1

    def take(self, steps: int) -> None:
        self.at.zero_()
        if self.replay is None:  # compiling, autotuning and the optimiser's state come first
            for _ in range(FIRST_STEPS - 1):
                self.next_step()
            self.replay, steps = self.captured(), steps - (FIRST_STEPS - 1)
        for _ in range(steps):
            self.replay()

    def captured(self) -> Callable[[], None]:
        if not self.at.is_cuda:  # a rehearsal can still show that no capture would compile
            torch.compiler.set_stance("fail_on_recompile")
            return self.next_step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            self.next_step()
        return graph.replay


def main(task: Task) -> None:
    place = "cpu" if task.rehearsal else "cuda"
    clock = Clock(task, lambda x, y: (channels_last(x), y), uses_card=not task.rehearsal)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    if task.tf32:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    # The default stream cannot be captured, and the warm-up should be on the one that is.
    with contextlib.nullcontext() if task.rehearsal else torch.cuda.stream(torch.cuda.Stream()):
        model, step = (gan if task.name == "gan" else classifier)(task, clock, place)
        clock.run((GraphLoop if task.setup == "compiled" else Loop)(task, step, place).train)
    clock.report(size_of(model))


if __name__ == "__main__":
    main(Task.parsed("compiled", gpu=True))
