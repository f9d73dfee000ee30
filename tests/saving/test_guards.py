"""A save never destroys what the user means to keep, and paths mean what they do in a shell."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from tests.saving.support import same_weights, small, trained
from tests.support import normal

NAMES = ["model.safetensors", "model.h5"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", ["save", "save_weights"])
def test_an_unbuilt_model_does_not_replace_a_trained_one(name, method, tmp_path):
    trained()[0].save(path := tmp_path / name)
    before, half_built = path.read_bytes(), small()
    half_built[0](normal(1, 2, 3, 3))
    for model in (small(), half_built):
        with pytest.raises(ValueError, match=r"has 8 weights, and the model has made only [02]"):
            getattr(model, method)(path)
    assert path.read_bytes() == before


def test_a_layer_that_is_never_used_does_not_count(tmp_path):
    model = trained()[0]
    model.spare = rm.Dense(3)
    model.save(tmp_path / "model")
    rm.load_model(tmp_path / "model").save(tmp_path / "model")
    small().save(tmp_path / "architecture")
    small().save(tmp_path / "architecture")
    same_weights(rm.load_model(tmp_path / "model"), model)


def test_an_unbuilt_model_of_keras_has_no_weights_to_save(tmp_path):
    with pytest.raises(ValueError, match="has not been built"):
        keras.Sequential([keras.layers.Dense(1)]).save_weights(tmp_path / "a.weights.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_a_write_protected_file_stays(name, tmp_path):
    model, x, y = trained()
    (path := tmp_path / name).write_text("precious")
    path.chmod(0o444)
    (tmp_path / f"link to {name}").symlink_to(path)
    for target in (path, tmp_path / f"link to {name}"):
        with pytest.raises(PermissionError, match="write-protected"):
            model.save(target)
    with pytest.raises(PermissionError, match="write-protected"):
        model.fit(x, y, callbacks=[rm.callbacks.ModelCheckpoint(path)], verbose=0)
    assert path.read_text() == "precious" and model.optimizer.iterations == 2


def test_a_tilde_is_the_home_folder_and_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RENOM_CACHE_DIR", "~/kernels")
    model, other = trained()[0], small()
    model.save("~/model")
    model.save_weights("~/weights.h5")
    other.load_weights("~/weights.h5")
    same_weights(other, rm.load_model("~/model"))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model", "weights.h5"]
    assert rm.cuda._compiler.cache_folder() == tmp_path / "kernels"
    with pytest.raises(ValueError, match="is a URL"):
        model.save("gs://bucket/model")


@pytest.mark.parametrize("name", ["a.weights.h5", "a.keras"])
def test_loading_weights_leaves_keras_frozen_weights_frozen(name, tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.layers[0].bias.trainable = False
    model.save_weights(tmp_path / name)
    model.layers[0].bias.trainable, model.layers[0].kernel.trainable = True, False
    model.load_weights(tmp_path / name)
    assert [each.name for each in model.trainable_weights] == ["bias"]
    assert np.all(model.layers[0].bias == 0)
