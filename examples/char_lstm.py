"""Train a character-level LSTM on Python's own reference manual, or on a file, and let it write."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import renom_like as rm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path, help="a text in UTF-8")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--units", type=int, default=128, help="the size of the LSTM's state")
parser.add_argument("--steps", type=int, default=64, help="the characters in a training sample")
parser.add_argument("--characters", type=int, help="train on only this many")
parser.add_argument("--write", type=int, default=400, help="how many characters to write")
options = parser.parse_args()

text = options.file.read_text(encoding="utf-8") if options.file else "\n".join(topics.values())
text = text[: options.characters]
samples = (len(text) - 1) // options.steps
if samples < 10:
    parser.error(f"the text has {len(text)} characters, and needs more than {10 * options.steps}")
alphabet, codes = np.unique(list(text), return_inverse=True)
# The target at each position is the next character.
x = codes[: samples * options.steps].reshape(samples, options.steps)
y = codes[1 : samples * options.steps + 1].reshape(samples, options.steps)


class CharacterModel(rm.Model):
    def __init__(self, characters: int, units: int) -> None:
        self.embedding = rm.Embedding(32, characters, keepdims=True)
        self.lstm = rm.Lstm(units, input_size=32)
        self.scores = rm.Dense(characters)

    def forward(self, x: rm.Node) -> rm.Node:
        """Scores (batch, characters, steps) for what follows each step. The LSTM is one op."""
        batch, steps = x.shape
        h = rm.lstm_sequence(self.embedding(x), **self.lstm.params, return_sequences=True)
        scores = self.scores(h.reshape(batch * steps, -1))
        return scores.reshape(batch, steps, -1).transpose(0, 2, 1)

    def write(self, code: int, count: int, temperature: float = 0.6) -> list[int]:
        """Draw characters one at a time, with the same weights. `self.lstm` keeps the state."""
        self.truncate()
        written = [code]
        for _ in range(count - 1):
            scores = self.scores(self.lstm(self.embedding(np.array(written[-1:])))).as_ndarray()
            # Adding Gumbel noise and taking the largest draws from the softmax.
            written.append(
                int(np.argmax(scores / temperature + np.random.gumbel(size=scores.shape)))
            )
        return written


rm.set_renom_seed(0)
model = CharacterModel(len(alphabet), options.units)
model.compile(optimizer=rm.Adam(0.01), loss="softmax_cross_entropy")
history = model.fit(x, y, epochs=options.epochs, batch_size=32, validation_split=0.1)

print("Validation loss by epoch:", *(f"{loss:.3f}" for loss in history.history["val_loss"]))
print("".join(alphabet[model.write(codes[0], options.write)]))
