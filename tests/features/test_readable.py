import numpy as np
import pytest

from media_files import numbered_picture, write_video
from ndcmh import NDCMH
from ndcmh.errors import InvalidInputError
from ndcmh.features.image import ImageFeatures
from ndcmh.features.readable import readable_rows
from ndcmh.features.video import middle_frame
from ndcmh.features.views import fit_extractor


def test_training_goes_on_without_unreadable_files_and_decodes_the_rest_once(
    drawn, tmp_path, monkeypatch
):
    good = drawn.train.take(np.arange(60))
    (tmp_path / "empty.jpg").touch()
    pictures = [tmp_path / "empty.jpg", *good.views["image"], tmp_path / "absent.png"]
    texts = ["a", *good.views["text"], "b"]
    expected = NDCMH(8, random_state=0).fit(good.views, good.labels).model_.version

    readable = readable_rows({"image": pictures, "text": texts})
    monkeypatch.delattr(ImageFeatures, "read")
    model = NDCMH(8, random_state=0).fit(good.views | readable.views, good.labels)

    assert readable.rows.tolist() == list(range(1, 61))
    assert [name for name, _ in readable.failures] == [*map(str, pictures[::61])]
    assert model.model_.version == expected


def test_readings_are_made_again_for_an_extractor_with_other_settings(drawn, monkeypatch):
    read = readable_rows({"image": drawn.train.views["image"][:2]}).views["image"]
    monkeypatch.setattr(ImageFeatures, "read", lambda self, item: "again")
    assert ImageFeatures(full_range=False).read_all(read) == ["again"] * 2


def test_a_video_is_trained_on_as_its_middle_frame(tmp_path):
    video = write_video(tmp_path / "a.mp4", [numbered_picture(number) for number in range(60)])
    readable = readable_rows({"image": [video]})
    expected = fit_extractor("image", [middle_frame(video).jpeg])[1]
    assert np.array_equal(fit_extractor("image", readable.views["image"])[1], expected)


def test_a_set_that_is_mostly_unreadable_is_refused_with_every_failure(drawn):
    with pytest.raises(InvalidInputError, match=r"only 1 of 3 .*\na.jpg: .*\nb.jpg: "):
        readable_rows({"image": ["a.jpg", drawn.train.views["image"][0], "b.jpg"]})
