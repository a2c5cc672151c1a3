import time

import pytest
from PIL import Image

from media_files import numbered_picture, write_video
from ndcmh.features.image import taken_at

NOON = 1_600_000_000 - 1600  # 2020-09-13 12:00:00 UTC


@pytest.fixture(autouse=True)
def three_hours_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "XXX-3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.avif"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({0x9003: "2020:09:13 07:00:00", 0x9011: "-05:00", 0x9004: "2021:01:01 00:00:00"}, NOON),
        ({0x9003: "2020:09:13 15:00:00", 0x9011: "   :  "}, NOON),
        ({0x9003: "0000:00:00 00:00:00", 0x9004: "2020-09-13T15:00:00"}, NOON),
        ({0x9003: "    :  :     :  :  "}, None),
    ],
)
def test_a_photo_is_dated_by_its_exif(tmp_path, name, tags, expected):
    exif = Image.Exif()
    exif[0x8769] = tags
    Image.new("RGB", (8, 8)).save(tmp_path / name, exif=exif.tobytes())
    assert taken_at(tmp_path / name) == expected


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_is_dated_by_its_creation_time(tmp_path, name):
    frames = [numbered_picture(1)]
    assert taken_at(write_video(tmp_path / name, frames)) is None
    dated = write_video(tmp_path / name, frames, metadata={"creation_time": "2020-09-13T12:00:00Z"})
    assert taken_at(dated) == NOON


def test_a_file_that_cannot_be_read_has_no_date(tmp_path):
    (tmp_path / "a.jpg").write_text("nothing")
    assert taken_at(tmp_path / "a.jpg") is taken_at(tmp_path / "absent.mp4") is None
