"""Videos and file names given to an edge client."""

import io

import numpy as np
import pytest
from PIL import Image

from media_files import write_video
from ndcmh import AsyncEdgeClient, Payload
from ndcmh.errors import InvalidInputError
from ndcmh.features.video import frame_at
from services import run


@pytest.fixture
def video(tmp_path, drawn):
    """Three training pictures of different colours, for two seconds each."""
    paths = drawn.train.views["image"]
    scenes = [np.asarray(Image.open(paths[row]).convert("RGB")) for row in (0, 60, 120)]
    frames = [scene for scene in scenes for _ in range(4)]
    return write_video(tmp_path / "my #1.mp4", frames, rate=2, key_interval=4)


def test_a_video_is_stored_as_frames_that_name_the_file_and_the_time(system, video, drawn):
    picture = drawn.train.views["image"][5]
    payloads = [Payload(metadata={"camera": 3}), None]
    tags = ["clip", "still"]

    indexed = system.edge.index(
        ["v", "p"], [video, picture], tags=tags, payloads=payloads, store_items=True
    )

    assert not indexed.errors and indexed.receipt.changed == 4
    [hits] = system.edge.search(video, target="image", where="clip", with_payloads=True)
    assert hits.keys[0] == "v#t=2.0" and sorted(hits.keys) == ["v#t=0.0", "v#t=2.0", "v#t=4.0"]
    assert hits.payloads[0] == Payload(
        frame_at(video, 2.0), f"{video.as_uri()}#t=2.0", {"camera": 3, "time_s": 2.0}
    )
    assert system.cloud.count("default", "image", where="still") == 1


def test_a_bad_video_fails_alone_at_its_own_position(system, video, tmp_path):
    cut = tmp_path / "cut.mp4"
    cut.write_bytes(video.read_bytes()[:900])

    async def index():
        async with AsyncEdgeClient(system.fog.address) as edge:
            return await edge.index(
                ["cut", "good", 7, "bytes", "as text"],
                [cut, video, video, video.read_bytes(), video],
                modality=["image"] * 4 + ["text"],
            )

    indexed = run(index())

    assert indexed.receipt.changed == 3 and list(indexed.errors) == [0, 2, 3, 4]
    for row, words in {0: "damaged", 2: "needs a key", 3: "Path", 4: "takes text"}.items():
        assert words in str(indexed.errors[row])


def test_a_model_given_a_video_says_what_to_do(drawn_model, video):
    with pytest.raises(InvalidInputError, match=r"#1\.mp4: a video, not an image; .*sample_frames"):
        drawn_model.encode("image", [video])


def test_a_files_name_is_never_taken_for_a_sentence_unasked(system, tmp_path):
    file = io.BytesIO()
    Image.new("RGB", (9, 9)).save(file, "PNG")
    (tmp_path / "red one").write_bytes(file.getvalue())
    names = ["red/1.jpg", "red.HEIC", str(tmp_path / "red one")]

    answers = system.edge.search([*names, "red and/or blue", "red, as at http://a.org/b.jpg"])

    assert list(answers.errors) == list(system.edge.index([1, 2, 3], names).errors) == [0, 1, 2]
    assert "pass Path('red/1.jpg')" in str(answers.errors[0])
    assert not system.edge.search(names, modality="text").errors
