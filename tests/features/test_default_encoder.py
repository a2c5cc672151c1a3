"""The real default network, on scikit-learn's two sample photos. `make test-network` runs this."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from ndcmh import EmbeddingHasher, HammingIndex
from ndcmh.features.two_tower import DEFAULT_ENCODER, two_tower

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("NDCMH_TEST_DOWNLOADS"),
        reason="downloads the default network; run `make test-network`",
    ),
    pytest.mark.timeout(1800),
]

PHOTOS = list(map(Image.fromarray, load_sample_images().images))
CAPTIONS = ["a photo of a chinese temple above a lake", "a photo of an orange dahlia flower"]
UNRELATED = ["a dog catches a frisbee", "a plate of spaghetti", "two men play chess"]


@pytest.fixture(scope="module")
def real():
    extractors = two_tower()
    return SimpleNamespace(
        extractors=extractors,
        photos=np.array([extractors["image"].read(photo) for photo in PHOTOS]),
        texts=np.array([extractors["text"].read(text) for text in CAPTIONS + UNRELATED]),
    )


def test_the_vectors_are_those_of_plain_transformers_in_float32(real):
    import transformers

    module = transformers.AutoModel.from_pretrained(DEFAULT_ENCODER).requires_grad_(False)
    inputs = transformers.AutoProcessor.from_pretrained(DEFAULT_ENCODER)(
        text=CAPTIONS + UNRELATED,
        images=PHOTOS,
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    plain = module(input_ids=inputs.input_ids, pixel_values=inputs.pixel_values)
    assert np.vecdot(real.photos, plain.image_embeds.numpy()).mean() > 0.99
    assert np.vecdot(real.texts, plain.text_embeds.numpy()).mean() > 0.99


def test_the_towers_run_in_8_bits_where_the_processor_can(real):
    import torch

    from ndcmh.features.int8_linear import is_supported

    if torch.accelerator.is_available() or not is_supported():
        pytest.skip("needs AVX2, and no GPU")
    assert [extractor.runtime for extractor in real.extractors.values()] == ["int8", "int8"]


def test_only_a_photos_own_caption_is_more_than_a_weak_match(real):
    is_match = real.texts @ real.photos.T > real.extractors["text"].weak_cosine
    assert np.array_equal(is_match, np.eye(5, 2))


def test_a_captions_code_finds_its_photos(real):
    model = EmbeddingHasher(features=real.extractors, random_state=0).fit({"image": real.photos})
    index = HammingIndex(model.code_bits)
    index.upsert([0, 1], model.encode("image", PHOTOS))
    found = index.search(model.encode_queries("text", CAPTIONS), k=1)
    assert [hits.ids.tolist() for hits in found] == [[0], [1]]
