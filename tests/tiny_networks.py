"""Tiny two-tower networks with random weights, saved as the real ones are."""

import io
import json
import string

import pytest

KINDS = ("siglip", "siglip2", "clip")
LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
CONTEXT = 16


def import_transformers():
    pytest.importorskip("torch", reason="needs the `pretrained` extra").manual_seed(0)
    return pytest.importorskip("transformers", reason="needs the `pretrained` extra")


def save_two_tower(folder, kind, layers=LAYERS):
    """Save a network of one of KINDS, and return its module, tokeniser and image processor."""
    transformers = import_transformers()
    folder.mkdir(exist_ok=True)
    tokeniser = TOKENISERS[kind](transformers, folder)
    marks = {f"{name}_token_id": getattr(tokeniser, f"{name}_token_id") for name in ("bos", "eos")}
    towers = {
        "text_config": layers
        | marks
        | {"vocab_size": len(tokeniser), "max_position_embeddings": CONTEXT},
        "vision_config": layers | {"image_size": 32, "patch_size": 8},
    }
    if kind == "clip":
        module = transformers.CLIPModel(transformers.CLIPConfig(projection_dim=24, **towers))
        processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 36}, crop_size=32)
    else:
        module = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        module.logit_scale.data.fill_(4.0)
        module.logit_bias.data.fill_(-9.0)
        processor = transformers.SiglipImageProcessorPil(
            size={"height": 32, "width": 32}, resample=3 if kind == "siglip" else 2
        )
    for part in (module, tokeniser, processor):
        part.save_pretrained(folder)
    return module.eval().requires_grad_(False), tokeniser, processor


def _sentencepiece(transformers, folder):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(string.ascii_lowercase), "a red café and a blue dog"]),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(model.getvalue())
    return transformers.SiglipTokenizer(str(folder / "spiece.model"))


def _gemma(transformers, folder):
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters, *"é<>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.GemmaTokenizer(
        vocabulary, [], add_bos_token=False, add_eos_token=True, padding_side="right"
    )


def _clip(transformers, folder):
    letters = [*string.ascii_lowercase, *"Ã©<|>"]
    tokens = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer({token: number for number, token in enumerate(tokens)}, [])


TOKENISERS = {"siglip": _sentencepiece, "siglip2": _gemma, "clip": _clip}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
