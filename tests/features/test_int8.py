"""The 8-bit layers, against float32, on networks with random weights."""

import numpy as np
import pytest
from PIL import Image

from ndcmh.features.two_tower import two_tower
from tiny_networks import CONTEXT, LAYERS, save_two_tower

torch = pytest.importorskip("torch", reason="needs the `pretrained` extra")

from ndcmh.features.int8_encoder import merge_alike  # noqa: E402
from ndcmh.features.int8_linear import Int8Linear, is_supported  # noqa: E402

pytestmark = pytest.mark.skipif(
    not is_supported() or torch.accelerator.is_available(), reason="needs AVX2, and no GPU"
)

WIDE = LAYERS | {"hidden_size": 256, "intermediate_size": 272, "num_hidden_layers": 4}
NOISE = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
ITEMS = {"image": list(map(Image.fromarray, NOISE)), "text": ["a red dog", "blue", "a café"]}


def linear(n_inputs, n_outputs):
    torch.manual_seed(0)
    return torch.nn.Linear(n_inputs, n_outputs).requires_grad_(False)


def relative_errors(layer, inputs):
    exact = layer(inputs)
    return (Int8Linear(layer)(inputs) - exact).norm(dim=1) / exact.norm(dim=1)


@pytest.mark.parametrize("n_inputs", [1, 33, 272, 768])
def test_a_product_is_near_float32_whatever_each_rows_size(n_inputs):
    layer = linear(n_inputs, 50)
    sizes = torch.tensor([0, 1e-6, 1, 1e6])[:, None]
    assert relative_errors(layer, sizes * torch.randn(4, n_inputs)).max() < 0.03


def test_the_largest_levels_do_not_overflow():
    layer = linear(255, 8)  # of odd width, so nothing is mixed
    layer.weight.fill_(1)
    assert relative_errors(layer, torch.ones(2, 255)).max() < 1e-4


def test_a_huge_channel_leaves_the_others_their_precision():
    layer, inputs = linear(768, 50), torch.randn(8, 768)
    layer.weight[:, 5] = 0
    inputs[:, 5] = 30
    assert relative_errors(layer, inputs).max() < 0.04  # 0.07 without mixing


def test_merging_joins_the_most_alike_tokens_and_leaves_the_last_alone():
    tokens = torch.tensor([[0.0], [50], [20], [1], [52], [90], [90]])
    merged, sizes, places = merge_alike(tokens, tokens, 2)
    assert merged[places].flatten().tolist() == [0.5, 51, 20, 0.5, 51, 90, 90]
    assert sizes[places].tolist() == [2, 2, 1, 2, 2, 1, 1]
    assert places[-1] == len(merged) - 1


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_a_wide_network_runs_in_8_bits_near_float32_alone_or_in_a_batch(
    kind, tmp_path, monkeypatch
):
    monkeypatch.setenv("NDCMH_CACHE", "")
    module, tokeniser, processor = save_two_tower(tmp_path, kind, WIDE)
    tokens = tokeniser(ITEMS["text"], padding="max_length", max_length=CONTEXT, return_tensors="pt")
    pixels = processor(ITEMS["image"], return_tensors="pt").pixel_values
    plain = module(input_ids=tokens.input_ids, pixel_values=pixels)
    for medium, extractor in two_tower(tmp_path).items():
        together = np.array(extractor.read_all(ITEMS[medium]))
        alone = [extractor.read(item) for item in ITEMS[medium]]
        assert extractor.runtime == "int8"
        assert np.vecdot(together, plain[f"{medium}_embeds"].numpy()).min() > 0.97
        assert np.vecdot(together, alone).min() > 0.9999


def test_a_network_that_8_bits_would_harm_stays_in_float32(tmp_path):
    module, _, processor = save_two_tower(tmp_path, "siglip", WIDE)
    for layer in module.vision_model.encoder.layers:  # the same function, with wild activations
        layer.self_attn.v_proj.weight[::8] *= 1e4
        layer.self_attn.out_proj.weight[:, ::8] /= 1e4
    module.save_pretrained(tmp_path)
    extractor = two_tower(tmp_path)["image"]
    pixels = processor(ITEMS["image"][0], return_tensors="pt").pixel_values
    (plain,) = module.vision_model(pixel_values=pixels).pooler_output
    assert extractor.runtime == "float32"
    assert np.allclose(extractor.read(ITEMS["image"][0]), plain / plain.norm(), atol=1e-4)
