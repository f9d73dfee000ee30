"""Train a generative adversarial network on scikit-learn's 8x8 digits, which need no download.

It shows a `train_step` of your own: two networks, each with its loss and its optimiser.
"""

import argparse

import numpy as np

import renom_like as rm

LATENT = 16


def noise(count: int) -> np.ndarray:
    return np.random.standard_normal((count, LATENT))


def loss_for(scores: rm.Node, is_real: bool) -> rm.Node:
    return rm.sigmoid_cross_entropy(scores, np.full(scores.shape, float(is_real)))


class Gan(rm.Model):
    def __init__(self) -> None:
        self.generator = rm.Sequential([rm.Dense(128), rm.Relu(), rm.Dense(64), rm.Sigmoid()])
        self.discriminator = rm.Sequential([rm.Dense(128), rm.LeakyRelu(0.2), rm.Dense(1)])
        self.generator_optimizer = rm.Adam(0.002, b=0.5)
        # `fit` resets the metrics among a model's attributes at each epoch.
        self.discriminator_loss = rm.metrics.Mean()
        self.generator_loss = rm.metrics.Mean()

    def forward(self, z: rm.Node) -> rm.Node:
        return self.generator(z)

    def train_step(self, real: rm.Node) -> dict[str, rm.metrics.Metric]:
        fake = self.generator(noise(len(real)))
        # A Node made from another has its values and no graph, so this loss stops short of it.
        loss = loss_for(self.discriminator(real), True)
        loss = loss + loss_for(self.discriminator(rm.Node(fake)), False)
        self.discriminator_loss.update_state(loss)
        self.minimize(loss)

        loss = loss_for(self.discriminator(fake), True)
        self.generator_loss.update_state(loss)
        self.minimize(loss, self.generator_optimizer, models=[self.generator])
        return {
            "discriminator_loss": self.discriminator_loss,
            "generator_loss": self.generator_loss,
        }


def show(drawn: np.ndarray, real: np.ndarray) -> None:
    shades = np.array(list(" .:*#"))[np.rint(drawn[:8].reshape(8, 8, 8) * 4).astype(int)]
    for row in shades.transpose(1, 0, 2):
        print("  ".join("".join(pixels) for pixels in row))
    nearest = [np.linalg.norm(real - each, axis=1).min() for each in drawn]
    print(f"Mean distance to the nearest real digit: {np.mean(nearest):.2f}")


if __name__ == "__main__":
    from sklearn.datasets import load_digits

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=150)
    epochs = parser.parse_args().epochs

    rm.set_renom_seed(0)
    digits = load_digits().data / 16  # (samples, 64)
    z = noise(200)
    gan = Gan()
    gan.compile(optimizer=rm.Adam(0.002, b=0.5))  # the discriminator's
    show(gan.predict(z), digits)
    gan.fit(digits, epochs=epochs, batch_size=64, verbose=2)
    show(gan.predict(z), digits)
