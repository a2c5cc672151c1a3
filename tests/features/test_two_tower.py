"""Two-tower extractors, against plain transformers on tiny networks of each kind."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

from ndcmh.errors import FailedPreconditionError, InvalidInputError, LimitExceededError
from ndcmh.features import towers
from ndcmh.features.two_tower import WEAK_PROBABILITY, two_tower
from ndcmh.hashing.model_file import ModelFile
from tiny_networks import CONTEXT, KINDS, LAYERS, edit_json, import_transformers, save_two_tower

RNG = np.random.default_rng(0)
PICTURES = [
    Image.fromarray(RNG.integers(0, 256, (height, width, 3), np.uint8))
    for height, width in ((32, 32), (50, 91), (77, 40), (9, 14), (64, 64))
]
TEXTS = ["A Red dog", "blue", "a café"]


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("NDCMH_CACHE", "")


@pytest.fixture(scope="module", params=KINDS)
def tiny(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    module, tokeniser, processor = save_two_tower(folder, request.param)
    tokens = tokeniser(
        [text.lower() for text in TEXTS],
        padding="max_length",
        max_length=CONTEXT,
        return_tensors="pt",
    )
    pixels = processor(PICTURES, return_tensors="pt").pixel_values
    plain = module(input_ids=tokens.input_ids, pixel_values=pixels)
    return SimpleNamespace(kind=request.param, folder=folder, plain=plain, **two_tower(folder))


def test_both_towers_give_what_plain_transformers_gives(tiny):
    assert np.allclose(tiny.image.read_all(PICTURES), tiny.plain.image_embeds, atol=1e-5)
    assert np.allclose(tiny.text.read_all(TEXTS), tiny.plain.text_embeds, atol=1e-5)


def test_an_items_vector_does_not_depend_on_its_batch(tiny):
    for extractor, items in ((tiny.image, PICTURES), (tiny.text, [*TEXTS, "red " * 40])):
        alone = [extractor.read(item) for item in items]
        assert np.allclose(extractor.read_all(items), alone, atol=1e-5)


def test_all_of_a_long_text_counts_up_to_the_limit(tiny):
    red, blue = tiny.text.read_all(["dog " * 30 + "red", "dog " * 30 + "blue"])
    assert np.linalg.norm(red) == pytest.approx(1)
    assert not np.allclose(red, blue, atol=1e-4)
    with pytest.raises(LimitExceededError, match="characters in a text for a two-tower"):
        tiny.text.read("a" * 40_000)
    with pytest.raises(LimitExceededError, match="tokens in a text"):
        tiny.text.read("x " * 9000)


def test_case_spacing_and_unicode_forms_do_not_matter(tiny):
    assert (tiny.text.read(" A\tCAFE\u0301\n") == tiny.text.read("a café")).all()


def test_a_text_with_nothing_that_the_network_reads_is_refused(tiny):
    for text in ("", " \n", "\u72d7"):
        with pytest.raises(InvalidInputError, match="can read none of it"):
            tiny.text.read_all([text], checked=True)


def test_a_long_thin_picture_is_read(tiny):
    thin, square = (Image.new("RGB", size, "red") for size in ((900_000, 1), (32, 32)))
    assert np.allclose(tiny.image.read(thin), tiny.image.read(square), atol=1e-5)


def test_a_weak_match_is_one_that_siglip_finds_unlikely(tiny):
    if tiny.kind == "clip":
        assert tiny.text.weak_cosine is None
    else:
        probability = expit(np.exp(4) * tiny.text.weak_cosine - 9)
        assert probability == pytest.approx(WEAK_PROBABILITY, rel=1e-3)


def test_a_model_file_holds_the_extractors_and_pins_their_files(tiny, tmp_path):
    folder = shutil.copytree(tiny.folder, tmp_path / "network")
    extractors = two_tower(folder)
    stored = ModelFile.of({}, extractors)
    assert {name: stored.part(name) for name in extractors} == extractors
    edit_json(folder / "config.json", changed=True)
    with pytest.raises(FailedPreconditionError, match="not those that the model was trained with"):
        stored.part("text").read("red")


def test_a_tower_loads_none_of_the_others_weights(tiny):
    pinned = tiny.text.source, tiny.text.revision, tiny.text.digest
    for medium, others in (("text", "patch_embedding"), ("image", "token_embedding")):
        module = towers.load_tower(*pinned, medium).network.module
        assert not any(others in name for name, _ in module.named_parameters())


def test_an_encoder_of_images_alone_gives_one_extractor(tmp_path):
    transformers = import_transformers()
    config = transformers.Dinov2Config(image_size=28, patch_size=14, **LAYERS)
    module = transformers.Dinov2Model(config).eval().requires_grad_(False)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 32}, crop_size=28)
    module.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    plain = module(**processor(PICTURES, return_tensors="pt")).pooler_output
    extractors = two_tower(tmp_path)
    assert list(extractors) == ["image"]
    found = extractors["image"].read_all(PICTURES)
    assert np.allclose(found, plain / plain.norm(dim=1, keepdim=True), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [("Siglip2Config", "NaFlex"), ("BlipConfig", "a blip network"), ("BertConfig", "of images")],
)
def test_other_networks_are_refused_by_name(tmp_path, config, message):
    getattr(import_transformers(), config)().save_pretrained(tmp_path)
    with pytest.raises(InvalidInputError, match=message):
        two_tower(tmp_path)
