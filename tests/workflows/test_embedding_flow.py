"""From a plain folder, or from embeddings, to searches and a refit."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from commands_in_process import run_command
from embeddings import generated_embeddings, recall
from media_files import numbered_picture, write_video
from ndcmh import Client, EdgeClient, EmbeddingHasher, HashModel, Like
from ndcmh.errors import FailedPreconditionError, InvalidInputError
from ndcmh.features.two_tower import ImageTower
from services import cloud_server, fog_server
from tiny_networks import save_two_tower

PICTURES, SENTENCES = generated_embeddings(900)


@pytest.fixture
def running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NDCMH_CACHE", str(tmp_path / "cache"))
    with cloud_server(tmp_path / "cloud") as server, Client(server.address) as cloud:
        with fog_server(server.address) as fog, EdgeClient(fog.address) as edge:
            monkeypatch.setenv("NDCMH_CLOUD", server.address)
            monkeypatch.setenv("NDCMH_FOG", fog.address)
            yield SimpleNamespace(address=server.address, cloud=cloud, edge=edge)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    save_two_tower(folder, "siglip")
    return folder


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches of pictures that go through the network."""
    sizes, embed = [], ImageTower.embed

    def counting(tower, prepared):
        sizes.append(len(prepared))
        return embed(tower, prepared)

    monkeypatch.setattr(ImageTower, "embed", counting)
    return sizes


def succeed(*arguments):
    result = run_command(*arguments)
    assert result.exit_code == 0, result.output
    return result


def train(running, *arguments):
    arguments += "--out", "model", "--publish", running.address, "--json"
    return json.loads(succeed("train", *arguments).stdout)


def add_photos(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        colours = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(colours).resize((32, 32)).save(folder / f"{number}.png")


def found_recall(edge, n_items):
    found = [hits.ids for hits in edge.search(list(SENTENCES[:100]), modality="text")]
    return recall(found, SENTENCES[:100], PICTURES[:n_items])


def test_a_growing_folder_is_embedded_once_and_refitted_without_its_files(
    running, network, embedded, tmp_path
):
    photos = tmp_path / "photos"
    add_photos(photos, range(12))
    assert train(running, photos, "--encoder", network, "--bits", 64)["items"] == 12
    succeed("index", photos)
    assert not running.edge.describe().refit_advice
    add_photos(photos, range(12, 40))
    assert "ndcmh refit" in succeed("index", photos).output
    query = (photos / "33.png").read_bytes()
    shutil.rmtree(photos)

    succeed("refit", "--bits", 128)
    described = running.edge.describe()
    assert (described.code_bits, described.counts["image"], described.refit_advice) == (128, 40, "")
    assert sum(embedded) == 40
    assert running.edge.search([query], 1)[0].keys == [str(photos / "33.png")]
    assert len(running.edge.search(["a red dog"], 3)[0]) == 3


def test_without_a_cache_a_refit_reads_photos_and_frames_again(
    running, network, tmp_path, monkeypatch
):
    monkeypatch.setenv("NDCMH_CACHE", "")
    photos = tmp_path / "photos"
    add_photos(photos, range(5))
    write_video(photos / "clip.mp4", [numbered_picture(number // 10) for number in range(60)])
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff\xe0 and no more")
    report = train(running, photos, "--encoder", network, "--bits", 64)
    assert report["items"] == 8 and "broken.jpg" in report["skipped"][0]["name"]
    run_command("index", photos)
    before = running.edge.describe()
    succeed("refit")
    after = running.edge.describe()
    assert before.model != after.model and before.counts["image"] == after.counts["image"] == 8


def test_own_embeddings_are_indexed_searched_and_refitted(running):
    np.save("few.npy", PICTURES[:20].astype(np.float16))
    train(running, "few.npy", "--aligned", "--bits", 128)
    assert not running.edge.index(range(900), list(PICTURES), store_items=True).errors
    assert "fitted to 20" in running.edge.describe().refit_advice
    before = found_recall(running.edge, 900)
    succeed("refit")
    assert found_recall(running.edge, 900) > max(0.65, before + 0.04)
    local = running.cloud.fetch_model("default").encode("image", PICTURES)
    assert (running.cloud.get("default", "image", range(900)).codes == local).all()


def test_items_of_another_kind_are_noticed_and_more_of_the_same_are_not():
    pictures, _ = generated_embeddings(3600)
    model = EmbeddingHasher(64, random_state=0).fit({"image": pictures[:2600]})
    model.encode("image", pictures[2600:])
    assert model.refit_advice() == ""
    model.encode("image", generated_embeddings(200, seed=1)[0])
    assert "times the error" in model.refit_advice()


def test_a_query_is_not_stored_as_a_code(running):
    model = EmbeddingHasher(64).fit({"image": PICTURES})
    running.cloud.publish_model(model, "default")
    query = model.encode_queries("image", PICTURES[:1])
    indexed = running.edge.index([1], [query], modality="image", model=model.model_.version)
    assert "not for storing" in str(indexed.errors[0])


def test_rows_of_zeros_are_left_out_by_name(running):
    np.save("set.npy", np.vstack([PICTURES[:9], np.zeros(128)]))
    report = train(running, "set.npy", "--aligned")
    assert (report["items"], len(report["skipped"])) == (9, 1)
    assert HashModel.load("model").code_bits == 512


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "add --aligned"),
        (("--aligned", "--encoder", "x"), "or --aligned"),
        (("--aligned", "--grid"), "only --bits"),
    ],
)
def test_options_that_do_not_suit_embeddings_are_refused(tmp_path, options, message):
    np.save(tmp_path / "set.npy", PICTURES)
    with pytest.raises(InvalidInputError, match=message):
        run_command("train", tmp_path / "set.npy", "--out", tmp_path / "model", *options)


def test_only_an_embedding_model_is_refitted(system):
    with pytest.raises(FailedPreconditionError, match="no embedding model"):
        run_command("refit", "--cloud", system.server.address)


@pytest.mark.parametrize("trained_on", ["photos", "photos.jsonl"])
@pytest.mark.parametrize("caption", [{}, {"caption": "a photo"}])
def test_a_manifest_of_tags_is_indexed_and_filtered_by_them(
    running, network, tmp_path, trained_on, caption
):
    add_photos(tmp_path / "photos", range(6))
    rows = [
        {"image": f"photos/{n}.png", "tags": ["tiger" if n < 2 else "bear", "grass"]} | caption
        for n in range(6)
    ]
    (tmp_path / "photos.jsonl").write_text("\n".join(map(json.dumps, rows)))
    train(running, trained_on, "--encoder", network, "--bits", 64)
    succeed("index", "photos.jsonl")

    for query in ("a red dog", "photos/3.png"):
        found = succeed("search", query, "--tag", "tiger").stdout.replace(query, "")
        assert [n for n in range(6) if f"{n}.png" in found] == [0, 1]


def test_ids_replace_the_row_numbers_of_the_first_release(running, tmp_path):
    (tmp_path / "set").mkdir()
    np.savez("set/all.npz", image=PICTURES[:9], ids=[*"abcdefghi"])
    train(running, "set", "--aligned", "--bits", 64)
    succeed("index", "set", "--ids", "")
    succeed("index", "set")
    (page,) = running.cloud.export("default", "image")
    assert sorted(page.keys) == [*"abcdefghi"]


def test_too_few_or_unknown_captions_lead_to_the_default_network(running, network, monkeypatch):
    monkeypatch.setattr(sys.modules[ImageTower.__module__], "DEFAULT_ENCODER", str(network))
    add_photos(Path("photos"), range(12))
    Path("photos/3.txt").write_text("a red dog")
    train(running, "photos", "--bits", 64)
    assert HashModel.load("model").is_embedding

    Path("list.csv").write_text("image,blurb\nphotos/1.png,a dog\nphotos/2.png,a cat\n")
    result = succeed("train", "list.csv", "--out", "model", "--bits", 64)
    assert "columns not used: blurb" in result.stderr


def as_tensor(rows):
    torch = pytest.importorskip("torch", reason="needs the `pretrained` extra")
    return torch.tensor(rows, dtype=torch.bfloat16, requires_grad=True)


def as_frame(rows):
    return pa.table({f"column {number}": column for number, column in enumerate(rows.T)})


@pytest.mark.parametrize("convert", [as_tensor, as_frame, lambda rows: pa.array(rows.tolist())])
def test_tensors_frames_and_columns_of_lists_are_taken_as_vectors(running, convert):
    vectors = convert(PICTURES[:50])
    running.cloud.publish_model(EmbeddingHasher(128).fit({"image": vectors}), "default")
    keys = [f"photo {row}" for row in range(50)]
    assert not running.edge.index(pa.array(keys), vectors).errors
    assert [hits.keys[0] for hits in running.edge.search(vectors, 1)] == keys
    for one in (vectors[7] if convert is as_tensor else PICTURES[7], PICTURES[7].tolist()):
        assert [hits.keys for hits in running.edge.search(one, 1)] == [["photo 7"]]


def test_the_cloud_finds_more_like_an_embedding_by_what_its_code_stands_for(running):
    model = EmbeddingHasher(256, random_state=0).fit({"image": PICTURES})
    running.cloud.publish_model(model, "default")
    codes = model.encode("image", PICTURES)
    running.cloud.upsert("default", "image", range(900), codes, model=model)
    found = running.cloud.search("default", "image", Like(range(50), leave_out=False))
    assert recall([hits.ids for hits in found], PICTURES[:50], PICTURES) > 0.7
