"""One workload in Keras on JAX, on a GPU: python -m benchmarks.gpu.keras_jax WORKLOAD

`fit` slices arrays on the host, so it gets a generator that gathers its batches on the device.
JAX's own default for float32 products and convolutions is TF32.
"""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import keras_models, workloads
from benchmarks.gpu.clock import FIRST_STEPS, MOST_EPOCHS, Clock
from benchmarks.workloads import Task

# JAX would take three quarters of the card at once, which says nothing of what it needs.
os.environ.update(KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")

import jax
import keras
from keras import layers

from benchmarks.keras_jax import compiled


def batches(task: Task, *arrays: np.ndarray) -> Iterator[tuple[jax.Array, ...]]:
    """Shuffled epochs without end. As for us, only an epoch's order is uploaded."""
    resident, workload = jax.device_put(arrays), task.workload

    @jax.jit
    def gather(resident: Any, order: jax.Array, at: jax.Array) -> Any:
        return tuple(each[order[at]] for each in resident), (at + 1) % len(order)

    at = jax.device_put(np.int32(0))
    while True:
        order = jax.device_put(np.random.permutation(len(arrays[0])).reshape(workload.steps, -1))
        for _ in range(workload.steps):
            batch, at = gather(resident, order, at)
            yield batch


def classifier(task: Task, clock: Clock) -> int:
    model, source = compiled(task), batches(task, clock.x, clock.y)
    fit = functools.partial(model.fit, source, shuffle=False, verbose=0)
    clock.third_step(fit(steps_per_epoch=FIRST_STEPS).history["loss"][0])

    class Timer(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any) -> None:
            model.stop_training = not clock.lap(logs["loss"])

    fit(steps_per_epoch=task.workload.steps, epochs=MOST_EPOCHS, callbacks=[Timer()])
    return keras_models.size_of(model)


def gan(task: Task, clock: Clock) -> int:
    """One jitted function, of Keras's stateless calls."""
    generator, critic = models = (
        keras.Sequential([
            keras.Input((workloads.LATENT,)), layers.Dense(128, "relu"), layers.Dense(64, "sigmoid")
        ]),
        keras.Sequential([
            keras.Input((64,)), layers.Dense(128), layers.LeakyReLU(0.2), layers.Dense(1)
        ]),
    )  # fmt: skip
    optimizers = [keras.optimizers.Adam(workloads.GAN_RATE, workloads.GAN_BETA) for _ in models]
    states = []  # of each network: its weights, and its optimiser's variables
    for model, optimizer in zip(models, optimizers, strict=True):
        optimizer.build(model.trainable_variables)
        held = model.trainable_variables, optimizer.variables
        states.append(tuple([each.value for each in variables] for variables in held))

    def call(model: keras.Model, weights: Any, x: Any) -> jax.Array:
        return model.stateless_call(weights, [], x)[0]

    def loss_for(weights: Any, x: jax.Array, is_real: bool) -> jax.Array:
        return jax.nn.softplus(call(critic, weights, x) * (-1 if is_real else 1)).mean()

    def minimize(loss_of: Any, optimizer: keras.Optimizer, weights: Any, slots: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(weights)
        return loss, optimizer.stateless_apply(slots, gradients, weights)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: Any, real: jax.Array) -> Any:
        drawing, judging, key, total = state
        key, drawn = jax.random.split(key)
        z = jax.random.normal(drawn, (len(real), workloads.LATENT))
        fake = call(generator, drawing[0], z)
        critic_loss = lambda w: loss_for(w, real, True) + loss_for(w, fake, False)
        _, judging = minimize(critic_loss, optimizers[1], *judging)
        generator_loss = lambda w: loss_for(judging[0], call(generator, w, z), True)
        loss, drawing = minimize(generator_loss, optimizers[0], *drawing)
        return drawing, judging, key, total + loss

    state, source = (*states, jax.random.key(0), None), batches(task, clock.x)

    def train(steps: int) -> float:
        nonlocal state
        state = *state[:-1], jax.numpy.zeros(())
        for (real,) in itertools.islice(source, steps):
            state = step(state, real)
        return float(state[-1]) / steps

    clock.draw = lambda z: np.asarray(call(generator, state[0][0], z))
    clock.run(train)
    return sum(map(keras_models.size_of, models))


def main(task: Task) -> None:
    if task.rehearsal:
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        raise RuntimeError('JAX has only the CPU. It needs "jax[cuda13]" or "jax[cuda12]".')
    clock = Clock(task, lambda x, y: (keras_models.channels_last(x), y), not task.rehearsal)
    keras.utils.set_random_seed(0)
    clock.report((gan if task.name == "gan" else classifier)(task, clock))


if __name__ == "__main__":
    main(Task.parsed(gpu=True))
