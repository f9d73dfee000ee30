"""Files that the release b987b78 wrote, and the scripts that wrote them. Neither is ever changed.

expected.json has the data, which is random, and what that release gave: each model's outputs, its
logs and outputs after one more step, and the history and outputs of a run that was not stopped.
"""

import numpy as np

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers

# The third epoch's second batch, of four. The backup is from the one before it.
LAST_BATCH = 10


class Tagger(rm.Model):
    SERIALIZED = ("seen",)

    def __init__(self, width):
        self.embed, self.steps = rm.Embedding(width, input_size=9), rm.ChainedLSTM(width)
        # A bias before batch norm has only rounding for a gradient, which Adam would magnify.
        mix = rm.Dense(width, ignore_bias=True)
        self.blocks = {"mix": mix, "norm": [rm.BatchNormalize(), rm.Dropout(0.25)]}
        self.gain, self.head = rm.Variable(np.ones(width)), rm.Dense(3)
        self.seen = np.arange(3.0)

    def forward(self, x):
        h = self.blocks["mix"](self.steps(self.embed(x)))
        for layer in self.blocks["norm"]:
            h = layer(h)
        return self.head(rm.tanh(h) * self.gain)


def tagger():
    model = Tagger(4)
    metrics = ["accuracy", rm.metrics.SparseTopKCategoricalAccuracy(k=2)]
    optimizer = rm.Adam(0.02, gradient_accumulation_steps=2)
    model.compile(optimizer, "softmax_cross_entropy", metrics=metrics)
    return model


class Positions(keras.Layer):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.supports_masking = True
        self.seeds = keras.random.SeedGenerator(3)

    def build(self, input_shape):
        self.table = self.add_weight(shape=input_shape[1:], regularizer="l2", name="table")

    def call(self, x):
        return x + self.table


def transformer():
    words = keras.Input((5,), dtype="int32")
    x = Positions()(layers.Embedding(9, 4, mask_zero=True)(words))
    attended = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(layers.Add()([x, attended]))
    x = layers.Bidirectional(layers.GRU(2))(x)
    norm = layers.BatchNormalization(momentum=0.5)
    x = layers.Dropout(0.25)(norm(x))
    norm.gamma.trainable = False
    model = keras.Model(words, layers.Dense(1, "sigmoid", kernel_regularizer="l1")(x))
    metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.Precision(name="precision")]
    model.compile(keras.optimizers.AdamW(0.02), "binary_crossentropy", metrics=metrics)
    return model


MODELS = {"tagger": tagger, "transformer": transformer}
CLASSES = {"Tagger": Tagger, "Positions": Positions}


class Stopped(Exception):
    pass


class Counter(rm.callbacks.Callback):
    def __init__(self):
        self.batches = 0

    def on_train_batch_end(self, batch, logs=None):
        self.batches += 1
        if self.batches == LAST_BATCH and self.is_stopping():
            raise Stopped

    def is_stopping(self):
        return False


def run(name, x, y):
    """Trains in the current folder, from the backup there if it has one."""
    rm.set_renom_seed(1)
    model, counter = MODELS[name](), Counter()
    offered = (keras if name == "transformer" else rm).callbacks
    callbacks = [
        # No later epoch improves by so much, so the run ends with the first one's weights.
        offered.EarlyStopping(min_delta=9, patience=3, restore_best_weights=True),
        offered.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=9),
        offered.CSVLogger("log.csv"),
        offered.BackupAndRestore("backup", save_freq=3),
        counter,
    ]
    arguments = {"batch_size": 4, "epochs": 6, "validation_split": 0.2, "verbose": 0}
    return model, counter, model.fit(x, y, callbacks=callbacks, **arguments).history
