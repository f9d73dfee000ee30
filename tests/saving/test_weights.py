"""Files of weights alone, in both layouts, and what other programs see in our files."""

import h5py
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import renom_like as rm
from tests.saving.support import same_bits, same_weights, small, trained
from tests.saving.test_models import Net, Scale
from tests.support import normal

both_kinds = pytest.mark.parametrize("name", ["weights.safetensors", "weights.h5"])


@both_kinds
def test_into_a_model_that_was_never_called(name, tmp_path, device):
    model, fresh, x = (
        rm.Sequential([Net(), Scale(2)]),
        rm.Sequential([Net(), Scale(2)]),
        normal(4, 3),
    )
    model[0].noise = fresh[0].noise
    model.compile("sgd", "mse")
    model.train_on_batch(x, normal(4, 2))
    model.save_weights(tmp_path / name)
    fresh.load_weights(tmp_path / name)
    same_weights(fresh, model)
    same_bits([fresh.predict(x, verbose=0)], [model.predict(x, verbose=0)])
    assert fresh[1].params.w.weight_decay == 0.1


@both_kinds
@pytest.mark.parametrize("called", [False, True])
def test_load_keeps_the_weight_decay_and_takes_the_running_statistics(name, called, tmp_path):
    model, x, _ = trained()
    model.save(tmp_path / name)
    fresh = small()
    before = fresh(x) is not None and fresh[0].params.w if called else None
    fresh.load(tmp_path / name)
    assert fresh[0].params.w.weight_decay == 0.01
    assert before is None or fresh[0].params.w is before
    assert np.asarray(fresh[1]._mov_std).min() > 0
    same_weights(fresh, model)


@both_kinds
def test_weights_take_the_models_precision(name, tmp_path):
    model = trained()[0]
    model.save(tmp_path / name)
    with rm.config.using(precision=np.float64):
        fresh = small()
        fresh.load(tmp_path / name)
    same_bits(fresh.get_weights(), [w.astype(np.float64) for w in model.get_weights()])


@both_kinds
def test_the_kind_is_told_by_the_content(name, tmp_path):
    model = trained()[0]
    model.save_weights(tmp_path / name)
    other = (tmp_path / name).rename(tmp_path / ("a.safetensors" if "h5" in name else "a.h5"))
    fresh = small()
    fresh.load(other)
    same_weights(fresh, model)
    with pytest.raises(rm.FileFormatError, match="no architecture"):
        rm.load_model(other)


@both_kinds
def test_a_misfit_lists_every_name_and_changes_nothing(name, tmp_path, device):
    saved, model, x = rm.Model(), rm.Model(), normal(4, 3)
    saved.fits, saved.wide, saved.gone = rm.Dense(2, 3), rm.Dense(5, 3), rm.Dense(1, 1)
    saved.lazy, saved.biased, saved.norm = rm.Dense(2, 3), rm.Dense(2, 3), rm.BatchNormalize(3)
    model.fits, model.wide, model.new = rm.Dense(2, 3), rm.Dense(4, 3), rm.Dense(1, 1)
    model.lazy, model.biased, model.norm = rm.Dense(6), rm.Dense(2, 3, True), rm.BatchNormalize()
    saved.norm._mov_mean, saved.norm._epsilon = normal(7), 0.5
    model.fits(x)
    saved.save_weights(tmp_path / name)
    before = model.get_weights()
    with pytest.raises(rm.ShapeError) as caught:
        model.load_weights(tmp_path / name)
    assert sorted(line.strip() for line in str(caught.value).splitlines()[1:]) == [
        "extra: biased.b",
        "extra: gone.b",
        "extra: gone.w",
        "misshapen: lazy.b is (1, 2) in the file, and (1, 6) here",
        "misshapen: lazy.w is (3, 2) in the file, and (3, 6) here",
        "misshapen: norm._mov_mean is (7,) in the file, and (1, 3) here",
        "misshapen: wide.b is (1, 5) in the file, and (1, 4) here",
        "misshapen: wide.w is (3, 5) in the file, and (3, 4) here",
        "missing: new.b",
        "missing: new.w",
    ]
    same_bits(model.get_weights(), before)
    assert not model.lazy.params and not model.norm.params and model.norm._epsilon == 1e-5


@both_kinds
def test_shared_layers_go_into_separate_ones_but_not_the_reverse(name, tmp_path):
    dense = rm.Dense(2, 2)
    shared, apart = rm.Sequential([dense, dense]), rm.Sequential([rm.Dense(2), rm.Dense(2)])
    shared.save_weights(tmp_path / name)
    apart.load_weights(tmp_path / name)
    same_bits(apart.get_weights(), 2 * shared.get_weights())
    apart[1].params.w.copy_from(normal(2, 2))
    same_bits([apart[0].params.w], [dense.params.w])
    apart.save_weights(tmp_path / name)
    with pytest.raises(rm.ShapeError, match=r"l0\.w and l1\.w are one weight here, but differ"):
        shared.load_weights(tmp_path / name)
    same_bits([apart[0].params.w], [dense.params.w])


class Picky(rm.Model):
    SERIALIZED = ("count", "level")
    count = 0

    @property
    def level(self):
        return 1

    @level.setter
    def level(self, value):
        raise KeyboardInterrupt


def test_a_load_that_is_interrupted_changes_nothing(tmp_path):
    saved, model = (rm.Sequential([rm.Dense(2, 2), Picky()]) for _ in range(2))
    saved[1].count = 5
    saved.save_weights(tmp_path / "weights")
    before = model.get_weights()
    with pytest.raises(KeyboardInterrupt):
        model.load_weights(tmp_path / "weights")
    same_bits(model.get_weights(), before)
    assert model[1].count == 0


@pytest.mark.parametrize("suffix", [".h5", ".HDF5"])
def test_renoms_layout(suffix, tmp_path):
    inner = rm.Sequential([rm.Dense(2, 3), rm.Relu(), rm.BatchNormalize(2), rm.Dropout()])
    model = rm.Model()
    model.body, model.norm = inner, rm.GroupNormalize(group=4)
    inner[0].params.b = rm.Node(inner[0].params.b)
    inner[2].params.w._auto_update = False
    model.save(tmp_path / f"w{suffix}")
    found = {}

    def visit(path, item):
        assert not item.attrs
        found[path] = item[()] if isinstance(item, h5py.Dataset) else None

    with h5py.File(tmp_path / f"w{suffix}") as file:
        file.visititems(visit)
        assert h5py.check_string_dtype(file["types/root.body.l0/w"].dtype).length is None
    paths = ["", "/root", "/root.body", "/root.norm", *(f"/root.body.l{n}" for n in (0, 2, 3))]
    norm = {"_mov_mean": 0, "_mov_std": 0, "_epsilon": 1e-5, "_mode": 2}
    expected = {
        **{top + path: None for top in ("values", "types") for path in paths},
        **{f"values/root.body.l{n}/{k}": inner[n].params[k] for n in (0, 2) for k in "wb"},
        **{f"values/root.body.l2/__dict__.{k}": v for k, v in norm.items()},
        "values/root.norm/__dict__._epsilon": 1e-5,
        "values/root.norm/__dict__._group": 4,
        **{f"types/root.body.{each}": b"renom.Variable" for each in ("l0/w", "l2/w", "l2/b")},
        "types/root.body.l0/b": b"renom.Node",
        "types/root.body.l0/w._auto_update": True,
        "types/root.body.l2/w._auto_update": False,
        "types/root.body.l2/b._auto_update": True,
    }
    assert set(found) == set(expected)
    arrays = [path for path in expected if expected[path] is not None]
    same_bits([found[path] for path in arrays], [expected[path] for path in arrays])
    model.body = rm.Sequential([rm.Dense(2), rm.Relu(), rm.BatchNormalize(), rm.Dropout()])
    model.load(tmp_path / f"w{suffix}")
    assert type(model.body[0].params.b) is rm.Node and not model.body[2].params.w._auto_update


def test_a_file_that_h5py_has_edited_still_loads(tmp_path):
    model = trained()[0]
    model.save(tmp_path / "w.h5")
    with h5py.File(tmp_path / "w.h5", "r+") as file:
        file["values/root.l6/b"][...] = 7
    model.load(tmp_path / "w.h5")
    assert np.asarray(model[6].params.b).tolist() == [[7, 7, 7]]


def test_the_safetensors_library_reads_our_files(tmp_path):
    model = trained()[0]
    model.odd = [np.arange(3, dtype="i1"), np.array([True]), np.zeros((0, 2)), np.ones(1, "f2")]
    model.save(tmp_path / "model")
    arrays = safetensors.numpy.load_file(tmp_path / "model")
    names = ["l0.w", "l0.b", "l1.w", "l1.b", "l1._mov_mean", "l1._mov_std", "l4.w", "l4.b"]
    same_bits([arrays[name] for name in (*names, "l6.w", "l6.b")], model.get_weights())
    same_bits([arrays[f"odd.{n}"] for n in range(4)], model.odd)
    with safetensors.safe_open(tmp_path / "model", "numpy") as file:
        assert (file.metadata()["format"], file.metadata()["version"]) == ("renom_like", "1.1")
    safetensors.numpy.save_file(arrays, tmp_path / "theirs")
    with pytest.raises(rm.FileFormatError, match="that renom_like did not write"):
        model.load(tmp_path / "theirs")
