import numpy as np
import pytest
from scipy import sparse

from ndcmh import load_dataset
from ndcmh.datasets.dataset import Subset
from ndcmh.evaluation.split import Split


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_of_training_items_are_not_never_seen(clusters, saved, form):
    both = {f"{name}_db": clusters[f"{name}_tr"] for name in "ITL"}
    data = load_dataset(saved(clusters | both | {f"{n}_tr": both[f"{n}_db"][:100] for n in "ITL"}))
    data.items.views["text"] = form(data.items.views["text"])
    np.testing.assert_array_equal(
        Split.of_dataset(data).database.views["image"], both["I_db"][100:]
    )


def test_a_text_asks_with_its_first_caption_and_is_stored_with_all():
    texts = ["red box\nblue bar", "blue bar", "red box", "", ""]
    items = Subset({"image": np.eye(5), "text": texts}, np.ones((5, 1), bool), list("abcde"))
    split = Split.of(items, items)
    asked, held = (part.views["text"].toarray() for part in (split.queries, split.held_out))
    np.testing.assert_array_equal(asked[0], held[2])
    assert np.count_nonzero(held[0]) == 4
    is_pair = (split.captions[:, :1, None] == split.captions).any(axis=2)
    assert [np.flatnonzero(row).tolist() for row in is_pair] == [[0, 2], [0, 1], [0, 2], [3], [4]]


def test_copies_of_queries_are_neither_trained_on_nor_searched(clusters, saved):
    whole = {n: np.concatenate([clusters[f"{n}_tr"], clusters[f"{n}_te"]]) for n in "ITL"}
    leaky = {f"{n}_tr": whole[n][100:170] for n in "ITL"} | {f"{n}_db": whole[n] for n in "ITL"}
    split = Split.of_dataset(load_dataset(saved(clusters | leaky)))
    np.testing.assert_array_equal(split.train.views["image"], whole["I"][100:160])
    np.testing.assert_array_equal(split.database.views["image"], whole["I"][:100])
    assert (len(split.queries), split.n_leaked) == (60, 60)
