"""Our own files, altered so that loading them would run code, read other files or fill memory."""

import os
import pickle
import sys
import tracemalloc

import h5py
import numpy as np
import pytest

import renom_like as rm
from tests.saving.support import opened, same_bits, same_weights, sealed, small, trained
from tests.support import run_python


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps([MakesAFolder(str(tmp_path / "ran")), [0] * 99]))
    for load in (rm.load_model, small().load):
        with pytest.raises(rm.FileFormatError, match="pickle"):
            load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def entry_of(description, kind):
    return next(each for each in description["objects"] if each.get("class") == kind)


def dense(**changes):
    return lambda header, description: entry_of(description, "rm.Dense").update(changes)


def array(**changes):
    return lambda header, description: header["l4.w"].update(changes)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def own_argument(header, description):
    entry = entry_of(description, "rm.Dense")
    entry["args"] = [{"object": description["objects"].index(entry)}]


def class_among_weights(header, description):
    description["layers"]["root.l1"]["values"]["__dict__._mode"] = {"named": "rm.Dense"}


def twice_at_each_level(header, description):
    """2**60 paths in a small file."""
    objects, inner = description["objects"], description["model"]
    for _ in range(60):
        objects.append({"class": "rm.Sequential", "args": [[inner, inner]], "kwargs": {}})
        inner = {"object": len(objects) - 1}
    description["model"] = inner


def lists_held_twice(header, description):
    objects, inner = description["objects"], 0
    for _ in range(30):
        objects.append({"value": [inner, inner]})
        inner = {"object": len(objects) - 1}
    entry_of(description, "rm.Dense")["changes"] = {"note": inner}


def generator(header, description):
    state = {"bit_generator": "default_rng", "state": {"dict": {}}}
    description["objects"].append({"generator": ["Generator", {"dict": state}]})
    entry_of(description, "rm.Dense")["args"] = [{"object": len(description["objects"]) - 1}]


def plain_object(name):
    def alter(header, description):
        description["objects"].append({"name": name, "entries": [], "state": {}})
        entry_of(description, "rm.Dense")["args"] = [{"object": len(description["objects"]) - 1}]

    return alter


ALTERED = {
    "lists held twice": (lists_held_twice, "parts"),
    "huge range": (dense(args=[{"range": [0, 10**12, 1]}]), "parts"),
    "generator": (generator, "not one of NumPy's"),
    "plain object by path": (plain_object("python.os.system"), "imports nothing"),
    "layer as a plain object": (plain_object("rm.Dense"), "no plain class"),
    "class path": (dense(**{"class": "planted.Layer"}), "imports nothing"),
    "module": (dense(**{"class": "planted"}), "custom_objects"),
    "function path": (dense(args=[{"named": "planted.run"}]), "imports nothing"),
    "path through ours": (dense(**{"class": "rm.np.load"}), "does not have"),
    "our function, called": (dense(**{"class": "rm.relu"}), "no class that a model holds"),
    "private class": (dense(**{"class": "rm._Recurrent"}), "does not have"),
    "class replaced": (dense(changes={"__class__": {"named": "rm.Model"}}), "no plain attribute"),
    "method replaced": (dense(changes={"_build": {"named": "rm.relu"}}), "no plain attribute"),
    "class among weights": (class_among_weights, "only be data"),
    "array of objects": (dense(args=[{"scalar": ["object", 1]}]), "not supported"),
    "deep": (dense(args=nested(100)), "nested over 64"),
    "own argument": (own_argument, "refers to itself"),
    "exponential": (twice_at_each_level, "does not fit"),
    "huge layer": (dense(args=[10**9, 10**9]), "does not fit"),
    "huge metric": (dense(args=[10**10], **{"class": "rm.metrics.AUC"}), "num_thresholds"),
    "huge array": (array(shape=[10**6, 10**6]), "not where the header puts it"),
    "huge offsets": (array(shape=[10**11], data_offsets=[10**6, 10**6 + 4 * 10**11]), "damaged"),
    "negative size": (array(shape=[-8, -4]), "no valid shape"),
    "later version": (lambda h, d: h["__metadata__"].update(version="2"), "Update renom_like"),
}


@pytest.fixture
def in_little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.fixture
def path(tmp_path):
    trained()[0].save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ALTERED)
def test_an_altered_description(name, path, tmp_path, monkeypatch, in_little_memory):
    (tmp_path / "planted.py").write_text("class Layer: ...\ndef run(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    header, description, data = opened(path)
    alter, message = ALTERED[name]
    alter(header, description)
    path.write_bytes(sealed(header, description, data))
    with pytest.raises((rm.FileFormatError, rm.ShapeError), match=message):
        rm.load_model(path)
    assert "planted" not in sys.modules


def test_a_false_input_size_claims_no_memory(path, in_little_memory):
    model = rm.load_model(path)
    header, description, data = opened(path)
    description["layers"]["root.l1"]["input_size"] = [10**9, 1, 1]
    entry_of(description, "rm.BatchNormalize")["kwargs"]["input_size"] = [10**9, 1, 1]
    path.write_bytes(sealed(header, description, data))
    same_weights(rm.load_model(path), model)


def test_false_lengths_and_endless_nesting(path, in_little_memory):
    header, _, data = opened(path)
    whole = path.read_bytes()
    for content, message in [
        ((1 << 60).to_bytes(8, "little") + whole[8:], "claims a header"),
        (whole[:-1], "claims .* bytes of arrays"),
        (whole + b"\0", "claims .* bytes of arrays"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (sealed(header, "[" * 200_000, data), "nested over 64"),
        (b"", "only 0 bytes"),
    ]:
        path.write_bytes(content)
        with pytest.raises(rm.FileFormatError, match=message):
            rm.load_model(path)


def test_the_limit_of_the_header(path, in_little_memory):
    with path.open("r+b") as file:
        file.write(((64 << 20) + 8).to_bytes(8, "little"))
        file.truncate(70 << 20)
    with pytest.raises(rm.FileFormatError, match="the limit is 67,108,864"):
        rm.load_model(path)


def virtual(group, other):
    layout = h5py.VirtualLayout((1, 3), "f4")
    layout[...] = h5py.VirtualSource(other, "b", (1, 3))
    group.create_virtual_dataset("b", layout)


def linked_group(group, other):
    del group.file[name := group.name]
    group.file[name] = h5py.ExternalLink(other, "/")


HDF5 = {
    "external link": (lambda g, other: g.update(b=h5py.ExternalLink(other, "b")), "is a link"),
    "linked group": (linked_group, "is a link"),
    "soft link": (lambda g, other: g.update(b=h5py.SoftLink("/values/root.l4/b")), "is a link"),
    "virtual": (virtual, "another file"),
    "external": (
        lambda g, other: g.create_dataset("b", (1, 3), "f4", external=[(other, 0, 12)]),
        "another file",
    ),
    "filter": (
        lambda g, other: g.create_dataset("b", (1, 3), compression="gzip", dtype="f4"),
        "compressed",
    ),
    "huge": (lambda g, other: g.create_dataset("b", (10**6, 10**6), "f4"), "claims more data"),
    "huge text": (lambda g, other: g.create_dataset("b", (), "S1000000000"), "claims more data"),
    "text": (lambda g, other: g.update(b="seven"), "real numbers"),
}


def test_hdf5_files_that_lead_elsewhere_or_claim_too_much(tmp_path):
    """The other file is a pipe with no writer, so a loader that opened it would never return."""
    model, other = trained()[0], str(tmp_path / "other")
    for name, (alter, _) in HDF5.items():
        model.save(tmp_path / f"{name}.h5")
        with h5py.File(tmp_path / f"{name}.h5", "r+") as file:
            del file["values/root.l6/b"]
            alter(file["values/root.l6"], other)
    os.mkfifo(other)
    program = """
        import signal, sys
        from tests.saving.support import same_bits, trained
        signal.alarm(60)
        model = trained()[0]
        before = model.get_weights()
        for path in sys.argv[1:]:
            try:
                model.load(path)
            except rm.FileFormatError as error:
                print(error)
            same_bits(model.get_weights(), before)
    """
    result = run_python(program, *(tmp_path / f"{name}.h5" for name in HDF5), RENOM_DEVICE="cpu")
    for line, (_, message) in zip(result.stdout.splitlines(), HDF5.values(), strict=True):
        assert message in line


def test_a_setting_that_is_text_changes_nothing(tmp_path):
    trained()[0].save(tmp_path / "w.h5")
    with h5py.File(tmp_path / "w.h5", "r+") as file:
        del file["values/root.l1/__dict__._epsilon"]
        file["values/root.l1/__dict__._epsilon"] = "small"
    model = trained()[0]
    before = model.get_weights()
    with pytest.raises(rm.ShapeError, match=r"not numbers: l1\._epsilon"):
        model.load(tmp_path / "w.h5")
    same_bits(model.get_weights(), before)
    assert np.isreal(model[1]._epsilon)
