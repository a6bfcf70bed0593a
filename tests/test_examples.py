"""The scripts in models/."""

import importlib

import digits
import numpy as np
import pytest
from PIL import Image

import nnrt.nnabla as nn


@pytest.mark.sampled
@pytest.mark.parametrize(
    "name", ["lenet", "batch_norm_cnn", "resnet", "spatial_transformer", "autoencoder", "embedding"]
)
def test_an_example_learns(name):
    trainer = importlib.import_module(name).build().model().trainer(seed=0)
    images, labels = (
        array[:480].reshape(30, 16, *array.shape[1:]) for array in digits.load("train")
    )
    losses = [trainer.step({"x": x / 255, "y": y}) for x, y in zip(images, labels, strict=True)]
    assert np.mean(losses[-5:]) < 0.85 * np.mean(losses[:5])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dcgan", "gradient_penalty"])
def test_a_gan_writes_its_samples(tmp_path, name):
    example = importlib.import_module(name)
    example.train_and_sample(example.build(), tmp_path / "gan.nnp", steps=3)
    sheet = np.asarray(Image.open(tmp_path / "gan.png"))
    assert sheet.shape == (224, 224)
    assert not np.array_equal(sheet[:28, :28], sheet[:28, 28:56])


@pytest.mark.slow
def test_the_define_by_run_example_learns():
    with nn.parameter_scope("", {}):
        assert importlib.import_module("define_by_run").train(steps=30) > 0.7
