"""Each built-in layer on masked input: its output, its mask, its warning, and what leaks."""

import functools
import warnings

import numpy as np

from tests.keras.harness import case, leaves, normal, with_fixed_weights

# The steps that count, in each of up to three inputs.
KEPT = np.array(
    [
        [[0, 0, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0]],
        [[0, 1, 0, 1], [1, 0, 0, 1], [1, 1, 1, 1]],
        [[0, 1, 1, 0], [0, 1, 0, 0], [0, 0, 1, 1]],
    ],
    bool,
)


def on_masked(make, keras, shape=(4,), masked=(True,), how="one", told=False, **keywords):
    """`make(layers)` is called on inputs (3, 4, *shape), with masks on those that are `masked`."""
    layer = make(keras.layers)
    if told:  # Keras documents that it passes a mask on, but 3.16 drops it unless it is told
        for each in (
            layer,
            *(getattr(layer, f"{k}_layer", layer) for k in ("forward", "backward")),
        ):
            each.supports_masking = True

    class Attach(keras.layers.Layer):
        def call(self, x):
            return x + 0

        def compute_mask(self, inputs, previous_mask=None):
            return self.kept

    def call(under_the_mask=None):
        inputs = []
        for at, has_mask in enumerate(masked):
            x, attach = normal(3, 4, *shape, seed=at), Attach()
            kept = KEPT[at].reshape(3, 4, *[1] * (x.ndim - 3)) if shape else KEPT[at, :, 0]
            kept = np.broadcast_to(kept, x.shape[:-1])
            if has_mask and under_the_mask is not None:
                x[~kept] = under_the_mask
            object.__setattr__(attach, "kept", keras.ops.convert_to_tensor(kept))
            inputs.append(attach(x) if has_mask else keras.ops.convert_to_tensor(x))
        arguments = {"one": inputs[:1], "list": [inputs], "each": inputs}[how]
        return leaves(layer(*arguments, **keywords))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
        with_fixed_weights(layer)
        outputs, others = call(), (call(50.0), call(np.nan))
    results = {"warns": any("destroy the mask" in str(each.message) for each in caught)}
    for at, (y, large, nan) in enumerate(zip(outputs, *others, strict=True)):
        mask = getattr(y, "_keras_mask", None)
        results |= {f"output {at}": y, f"mask {at}": [] if mask is None else mask}
        counts = True if mask is None else np.asarray(mask).astype(bool)
        for name, other in (("large", large), ("nan", nan)):
            differs = ~np.isclose(np.asarray(y), np.asarray(other), atol=1e-4)
            while np.ndim(counts) and differs.ndim > counts.ndim:
                differs = differs.any(axis=-1)
            results[f"{name} leaks {at}"] = (differs & counts).any()
    return results


# The names of the layers that have a case here.
COVERED = set()


def add(name, *args, title="", options=None, **settings):
    def make(layers):
        made = (each(layers) if callable(each) else each for each in args)
        return getattr(layers, name)(*made, **options or {})

    COVERED.add(name)
    function = functools.partial(on_masked, make, **settings)
    is_quick = f"{name} {title}".strip() in ("Maximum first", "Concatenate first")
    case(function, f"{name}_{title}".strip("_"), full=not is_quick)


for name in ("Identity", "ReLU", "LeakyReLU", "PReLU", "ELU", "LayerNormalization", "Flatten"):
    add(name)
for name, argument in [
    ("Dense", 3),
    ("Activation", "tanh"),
    ("Dropout", 0.5),
    ("Rescaling", 2.0),
    ("Masking", 0.5),
    ("GroupNormalization", 2),
    ("Reshape", (2, 8)),
    ("Permute", (2, 1)),
    ("Lambda", lambda layers: lambda x: x * 2),
]:
    add(name, argument)
add("RepeatVector", 2, shape=())
add("Softmax", title="given", masked=(False,), mask=KEPT[0][:, None])
add("BatchNormalization", training=True)
add("Lambda", lambda L: lambda x: -x, title="mask", options={"mask": lambda x, m: m[:, ::-1]})

for rank in (1, 2, 3):
    shape = (*[2] * (rank - 1), 4)
    for name in ("Conv{}D", "Conv{}DTranspose", *["SeparableConv{}D"] * (rank < 3)):
        add(name.format(rank), 2, 2, shape=shape)
    for name in ("MaxPooling", "AveragePooling", "UpSampling", *["DepthwiseConv"] * (rank < 3)):
        add(f"{name}{rank}D", 2, shape=shape)
    for name in ("GlobalMaxPooling", "GlobalAveragePooling", "ZeroPadding"):
        add(f"{name}{rank}D", shape=shape)
    add(f"Cropping{rank}D", 1, shape=(*[3] * (rank - 1), 4))
    add(f"SpatialDropout{rank}D", 0.5, shape=shape)

WHICH = {"first": (True, False), "second": (False, True), "both": (True, True)}
for title, masked in WHICH.items():
    for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
        add(name, title=title, masked=masked, how="list")
    add("Concatenate", 1, title=f"steps_{title}", masked=masked, how="list")
    add("Dot", 2, title=title, masked=masked, how="list")
    add("MultiHeadAttention", 2, 3, title=title, masked=masked, how="each")
for name in ("Multiply", "Maximum", "Minimum"):
    add(name, title="three", masked=(True,) * 3, how="list")
    add(name, title="two_of_three", masked=(True, True, False), how="list")
add("MultiHeadAttention", 2, 3, title="key", masked=(False, False, True), how="each")

for name in ("LSTM", "GRU", "SimpleRNN"):
    add(name, 3, told=True)
    for title, options in [
        ("steps", {"return_sequences": True}),
        ("states", {"return_sequences": True, "return_state": True}),
        ("zeros", {"zero_output_for_mask": True}),
        ("unrolled", {"return_sequences": True, "activation": "elu"}),
    ]:
        add(name, 3, title=title, options=options, told=True)
add("Bidirectional", lambda L: L.GRU(2, return_sequences=True), told=True)
add("Bidirectional", lambda L: L.GRU(2, return_sequences=True), None, title="apart", told=True)
add("TimeDistributed", lambda L: L.Dense(2), told=True)
