import numpy as np
import pytest
from scipy import sparse

from ndcmh import NDCMH, load_dataset
from ndcmh.datasets.dataset import Subset
from ndcmh.errors import InvalidInputError
from ndcmh.evaluation.experiment import Settings, evaluate
from ndcmh.evaluation.grid import GRID, HALVINGS, Validation, search_grid
from ndcmh.evaluation.method import Method, Trained, as_trained, by_sign
from ndcmh.evaluation.metrics import rank_codes, score
from ndcmh.evaluation.protocols import measure
from ndcmh.evaluation.report.tables import tables_by_protocol
from ndcmh.evaluation.split import Split
from ndcmh.features.image import ImageFeatures
from ndcmh.hashing.solver import TradeOffs


@pytest.fixture(scope="module")
def found(data):
    return evaluate(data, Settings(bits=[8], detail_bits=4, methods=["ndcmh"], seeds=2, halvings=3))


@pytest.fixture(scope="module")
def models(data):
    train = data.train
    return [NDCMH(8, detail_bits=4, random_state=s).fit(train.views, train.labels) for s in (0, 1)]


@pytest.mark.parametrize("kind", ["plain", "weighted"])
@pytest.mark.parametrize(
    ("protocol", "joint"), [("learned", False), ("re-encoded", False), ("re-encoded", True)]
)
def test_rows_hold_what_the_public_interface_gives(data, found, models, protocol, joint, kind):
    def by_hand(model):
        ask = model.encode if kind == "plain" else model.encode_queries
        items = (
            model.codes_
            if protocol == "learned"
            else model.encode("text", data.train.views["text"])
        )
        items = model.model_.encode_jointly(data.train.views) if joint else items
        ranking = rank_codes(ask("image", data.query.views["image"]), items)
        return score(ranking, data.query.labels, data.train.labels).map, len(
            np.unique(items, axis=0)
        )

    maps, distinct = zip(*map(by_hand, models), strict=True)
    (row,) = found.select(protocol=protocol, joint=joint, kind=kind, query="image")
    assert (row.bits, row.detail_bits) == (12, 4)
    assert (row.mean["map"], row.sd["map"]) == pytest.approx((np.mean(maps), np.std(maps, ddof=1)))
    assert row.mean["distinct_codes"] == np.mean(distinct)


def test_joint_codes_have_tables_of_their_own(found):
    by_protocol = tables_by_protocol(found).values()
    titles = [table.title.partition(":")[0] for tables in by_protocol for table in tables]
    assert titles == [
        "learned",
        "re-encoded",
        "re-encoded, joint codes",
        "never-seen",
        "never-seen, joint codes",
        "paired",
    ]


def test_a_method_that_memorises_labels_is_exposed_by_never_seen(data):
    def memorise(train, n_bits, seed):
        def encode(modality, rows):
            return (rows[:, None] == train.views[modality]).all(axis=2) @ train.labels

        return Trained(encode, {"plain": lambda modality, rows: data.query.labels}, train.labels)

    found = evaluate(
        data, Settings(methods=[Method("memory", memorise, has_length=False)], seeds=1)
    )
    rows = {row.protocol: row.mean for row in found.select(query="text")}
    assert rows["learned"]["map"] == rows["re-encoded"]["map"] == pytest.approx(1)
    assert rows["never-seen"]["map"] == pytest.approx(rows["never-seen"]["chance"])
    assert (rows["never-seen"]["n_queries"], rows["never-seen"]["n_items"]) == (30, 30)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_of_training_items_are_not_never_seen(clusters, saved, form):
    both = {f"{name}_db": clusters[f"{name}_tr"] for name in "ITL"}
    data = load_dataset(saved(clusters | both | {f"{n}_tr": both[f"{n}_db"][:100] for n in "ITL"}))
    data.items.views["text"] = form(data.items.views["text"])
    np.testing.assert_array_equal(
        Split.of_dataset(data).database.views["image"], both["I_db"][100:]
    )


def test_the_papers_set_up_trains_on_a_sample_and_searches_the_rest(data):
    split = Split.of_dataset(data, sample=100).with_text_reduced(5)
    assert sorted(split.train.keys + split.database.keys) == sorted(data.train.keys)
    assert split.train.views["image"].shape == (100, 20)
    assert split.database.views["text"].shape == (60, 5)
    whole = Split.of_dataset(data, sample=100).train.views["text"]
    variances = np.linalg.eigvalsh(np.cov(whole.T))[::-1][:5]
    np.testing.assert_allclose(split.train.views["text"].var(axis=0, ddof=1), variances, 1e-5)
    settings = Settings([8], methods=["cmfh"], protocols=["never-seen"], seeds=1, sample=100)
    assert {(r.mean["n_queries"], r.mean["n_items"]) for r in evaluate(data, settings).rows} == {
        (60, 60)
    }


def test_a_text_asks_with_its_first_caption_and_is_stored_with_all():
    texts = ["red box\nblue bar", "blue bar", "red box", "", ""]
    items = Subset({"image": np.eye(5), "text": texts}, np.ones((5, 1), bool), list("abcde"))
    split = Split.of(items, items)
    asked, held = (part.views["text"].toarray() for part in (split.queries, split.held_out))
    np.testing.assert_array_equal(asked[0], held[2])
    assert np.count_nonzero(held[0]) == 4
    is_pair = (split.captions[:, :1, None] == split.captions).any(axis=2)
    assert [np.flatnonzero(row).tolist() for row in is_pair] == [[0, 2], [0, 1], [0, 2], [3], [4]]


def test_an_identical_caption_counts_as_the_pair_except_in_own_mrr():
    items = Subset({"image": np.eye(2), "text": ["a cat"] * 2}, np.ones((2, 1), bool), ["a", "b"])
    same = Trained(lambda *_: np.ones((2, 8), bool), {"plain": lambda *_: np.ones((2, 8), bool)})
    for _, found in measure(same, Split.of(items, items), ["paired"]):
        assert (found.figures["mrr"], found.figures["own_mrr"]) == (1, 0.75)


def test_each_picture_is_read_once_however_many_fits_follow(drawn, monkeypatch):
    read, seen = ImageFeatures.read, []
    monkeypatch.setattr(
        ImageFeatures, "read", lambda self, item: seen.append(item) or read(self, item)
    )
    evaluate(drawn, Settings([4, 8], methods=["cvh"], protocols=["re-encoded"], seeds=2))
    assert len(seen) == len(drawn.items)


def test_data_without_labels_gets_the_paired_measures(clusters, saved):
    data = load_dataset(saved(clusters), labels="")
    assert {row.protocol for row in evaluate(data, Settings([8], seeds=1)).rows} == {"paired"}
    with pytest.raises(InvalidInputError, match="SMFH needs labelled"):
        evaluate(data, Settings(methods=["smfh"]))


def test_data_with_one_view_is_told_to_name_another(clusters, saved):
    with pytest.raises(InvalidInputError, match="--view"):
        evaluate(load_dataset(saved(clusters), views={"image": "I_tr,I_te"}))


def test_the_grid_search_leaves_trade_offs_that_neglect_the_labels(data):
    poor = TradeOffs(10.0, graph=1e-4, quantisation=1e-4, classification=1e-4, ridge=10.0)
    estimator, train = NDCMH(8, trade_offs=poor), (data.train.views, data.train.labels)
    best, trials = search_grid(estimator, *train, seed=0), Validation(estimator, *train, seed=0)
    assert set(best) <= set(GRID)
    assert trials.trial(best).map > (trials.trial(poor).map or 0)
    assert estimator.trade_offs == poor
    assert not hasattr(estimator, "model_")


def test_the_query_items_have_no_say_in_the_grid_search_or_the_studies(clusters, saved):
    settings = Settings(
        [4], methods=["ndcmh"], protocols=["paired"], seeds=1, grid=True, studies=True
    )
    shuffled = clusters | {"L_te": np.roll(clusters["L_te"], 1), "I_te": -clusters["I_te"]}
    first, second = (evaluate(load_dataset(saved(each)), settings) for each in (clusters, shuffled))
    assert (first.trade_offs, first.studies) == (second.trade_offs, second.studies)
    assert first.rows != second.rows


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"bits": []}, "at least one"),
        ({"bits": [0]}, "n_bits"),
        ({"seeds": 0}, "seeds"),
        ({"methods": ["dcca"]}, "no method 'dcca'; there are ndcmh"),
        ({"protocols": ["unseen"]}, "no protocol 'unseen'"),
        ({"methods": ["cca"], "protocols": ["learned"]}, "CCA learns no codes"),
    ],
)
def test_wrong_settings_are_named(data, wrong, message):
    with pytest.raises(InvalidInputError, match=message):
        evaluate(data, Settings(**wrong))


def test_copies_of_queries_are_neither_trained_on_nor_searched(clusters, saved):
    whole = {n: np.concatenate([clusters[f"{n}_tr"], clusters[f"{n}_te"]]) for n in "ITL"}
    leaky = {f"{n}_tr": whole[n][100:170] for n in "ITL"} | {f"{n}_db": whole[n] for n in "ITL"}
    split = Split.of_dataset(load_dataset(saved(clusters | leaky)))
    np.testing.assert_array_equal(split.train.views["image"], whole["I"][100:160])
    np.testing.assert_array_equal(split.database.views["image"], whole["I"][:100])
    assert (len(split.queries), split.n_leaked) == (60, 60)


@pytest.mark.parametrize("form", [bool, np.uint8, int, float])
def test_an_own_methods_bits_rank_by_hamming_distance_whatever_their_type(data, form):
    def first_signs(train, n_bits, seed):
        def encode(modality, rows):
            return (rows[:, :n_bits] > 0).astype(form)

        return Trained(encode, {"plain": encode})

    settings = Settings([5], methods=[first_signs], protocols=["re-encoded"], seeds=1)
    (row,) = evaluate(data, settings).select(method="first_signs", query="image")
    ranking = rank_codes(data.query.views["image"][:, :5] > 0, data.train.views["text"][:, :5] > 0)
    assert row.mean["map"] == score(ranking, data.query.labels, data.train.labels).map


def test_an_own_method_cannot_change_the_features_of_the_next(data):
    def in_place(train, n_bits, seed):
        train.views["image"] *= 0
        return by_sign(lambda modality, rows: np.negative(rows, out=rows)[:, :n_bits])

    alone, after = (
        evaluate(data, Settings([4], methods=methods, protocols=["paired"], seeds=1)).rows[-1]
        for methods in (["cvh"], [in_place, "cvh"])
    )
    assert alone.mean["mrr"] == after.mean["mrr"]


def test_a_trial_tells_whether_training_moved_the_codes_and_equals_a_whole_fit(data):
    trials = Validation(NDCMH(8), data.train.views, data.train.labels, seed=0)
    still, loose = TradeOffs(classification=10.0), TradeOffs(10.0, 0.1, 0.1, 0.1)
    assert trials.trial(still).moved == 0 < trials.trial(loose).moved
    model = NDCMH(8, trade_offs=still, kernel=trials.kernels, random_state=0)
    model.fit(trials.split.train.views, trials.split.train.labels)
    tasks = measure(as_trained(model), trials.split, ["never-seen"], halvings=HALVINGS)
    maps = [found.figures["map"] for task, found in tasks if task[1:3] == (False, "weighted")]
    assert trials.trial(still).map == pytest.approx(np.mean(maps))
