"""Tiny networks with random weights, saved in folders, so that nothing is downloaded."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ndcmh import NDCMH, HashModel
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.features import network
from ndcmh.features.cache import FeatureCache
from ndcmh.features.pretrained import PretrainedText, pretrained

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue", "yellow"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch", reason="needs the `pretrained` extra").manual_seed(0)
    return pytest.importorskip("transformers", reason="needs the `pretrained` extra")


@pytest.fixture(scope="module")
def folders(transformers, tmp_path_factory):
    image, text = tmp_path_factory.mktemp("image"), tmp_path_factory.mktemp("text")
    config = transformers.Dinov2Config(image_size=28, patch_size=14, **SIZES)
    transformers.Dinov2Model(config).save_pretrained(image)
    settings = {"size": 28, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (image / "preprocessor_config.json").write_text(json.dumps(settings))
    config = transformers.BertConfig(vocab_size=len(WORDS), intermediate_size=16, **SIZES)
    transformers.BertModel(config).save_pretrained(text)
    (text / "vocab.txt").write_text("\n".join(WORDS))
    return {"image": image, "text": text}


def test_features_are_the_networks_own(transformers, folders):
    import torch

    pixels = (torch.tensor([1.0, 0, 0]) - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor(
        [0.2, 0.3, 0.4]
    )
    image, text = (transformers.AutoModel.from_pretrained(f) for f in folders.values())
    with torch.no_grad():
        seen = image(pixels[None, :, None, None].expand(1, 3, 28, 28)).pooler_output[0]
        read = text(torch.tensor([[2, 5, 7, 3]])).last_hidden_state[0].mean(0)
    red = Image.new("RGB", (50, 40), "red")
    assert np.allclose(pretrained("image", folders["image"]).read(red), seen, atol=1e-5)
    found = pretrained("text", folders["text"]).read("Red blue")
    assert np.allclose(found, read / read.norm(), atol=1e-5)


def test_a_model_pins_its_networks_and_refuses_changed_ones(folders, drawn, tmp_path):
    own = folders | {"text": shutil.copytree(folders["text"], tmp_path / "text")}
    features = {name: pretrained(name, folder) for name, folder in own.items()}
    model = NDCMH(16, features=features, random_state=0).fit(drawn.train.views, drawn.train.labels)
    loaded = HashModel.from_bytes(model.to_bytes())
    assert loaded.function("text").extractor == features["text"]
    assert (loaded.encode("text", "red " * 999) == model.encode("text", "red " * 300)).all()
    with pytest.raises(InvalidInputError, match="empty"):
        loaded.encode("text", " ")
    (own["text"] / "vocab.txt").write_text("\n".join(reversed(WORDS)))
    network._load.cache_clear()
    with pytest.raises(FailedPreconditionError, match="not those that the model was trained with"):
        loaded.encode("text", "blue")


def test_a_network_that_would_be_wrong_or_unsafe_is_refused(folders, tmp_path):
    with pytest.raises(InvalidInputError, match="not an encoder of images"):
        pretrained("image", folders["text"])
    folder = shutil.copytree(folders["text"], tmp_path / "text")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(InvalidInputError, match="lacks weights"):
        pretrained("text", folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InvalidInputError, match="needs safetensors weights"):
        pretrained("text", folder)


def test_runs_share_a_cache_that_a_fog_nodes_reads_never_touch(monkeypatch, cache):
    embedded = []

    def embed(self, prepared):
        embedded.append(prepared.tobytes())
        return np.float32([len(prepared)])

    monkeypatch.setattr(PretrainedText, "_embed", embed)
    PretrainedText("name", None, "digest", 1).read("fog")
    assert not cache.exists()
    for digest in ("digest", "digest", "other"):
        assert PretrainedText("name", None, digest, 1).read_all(["a", "bb", "a"]) == [1, 2, 1]
    assert embedded == [b"fog", b"a", b"bb", b"a", b"bb"]


def test_a_damaged_cache_costs_only_a_warning(tmp_path):
    (tmp_path / "damaged").write_bytes(b"x" * 4096)
    with pytest.warns(UserWarning, match="features are not cached"):
        assert FeatureCache(tmp_path / "damaged").get(b"key", lambda: np.ones(1)) == 1


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(network, "find_spec", lambda name: None)
    with pytest.raises(FailedPreconditionError, match=r"pip install 'ndcmh\[pretrained\]'"):
        pretrained("image", "facebook/dinov2-small")
