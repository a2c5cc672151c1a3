import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features import text
from ndcmh.features.text import TextFeatures
from ndcmh.features.tokeniser import words
from ndcmh.features.views import fit_extractor


@given(st.lists(st.text(), min_size=1, max_size=6))
def test_features_equal_scikit_learns_tf_idf(texts):
    texts = [*texts, "one one two"]
    extractor, features = fit_extractor("text", texts, TextFeatures())
    reference = TfidfVectorizer(analyzer=words, sublinear_tf=True, vocabulary=extractor.columns)
    assert features.copy().has_canonical_format
    assert np.allclose(features.toarray(), reference.fit_transform(texts).toarray(), atol=1e-6)


def test_the_commonest_words_are_kept_and_new_ones_are_appended(monkeypatch):
    monkeypatch.setattr(text, "MAX_WORDS", 2)
    extractor, _ = fit_extractor("text", ["b c", "b c a", "c"])
    assert [*extractor.columns] == ["c", "b"]
    longer = extractor.extended(extractor.read_all(["a c"]))
    assert [*longer.columns] == ["c", "b", "a"] and (longer.idf[:2] == extractor.idf).all()


@pytest.mark.parametrize(
    ("query", "message"),
    [("", "empty"), (" ?! ", "empty"), ("zebra", r"none of the words \['zebra'\]")],
)
def test_a_text_with_nothing_to_go_by_gets_no_code(drawn_model, query, message):
    with pytest.raises(InvalidInputError, match=f"row 1: .*{message}"):
        drawn_model.encode("text", ["red circles", query])


def test_unknown_words_beside_known_ones_are_ignored(drawn_model):
    first, second = drawn_model.encode("text", ["red circles", "RED zebra circles"])
    assert (first == second).all()


def test_a_query_that_ends_like_a_file_name_is_still_text(drawn_model):
    assert (drawn_model.encode("text", "red a.jpg") == drawn_model.encode("text", "red a")).all()


def test_an_endless_text_is_refused():
    with pytest.raises(LimitExceededError, match="characters in a text"):
        TextFeatures().read("a" * 1_000_001)
