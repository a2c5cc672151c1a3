import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
from PIL import Image

from media_files import numbered_picture, write_tone, write_video
from ndcmh.core.media import bytes_medium, file_medium, named_medium, view_medium
from ndcmh.features.audio import AudioFeatures
from ndcmh.features.image import open_image

PIXELS = numbered_picture(5)


def media_of(path):
    """Return what a file is found to be under its own name, under wrong ones, and as bytes."""
    found = {file_medium(path), bytes_medium(path.read_bytes())}
    for name in ("bare", "wrong.jpg", "wrong.mp3", "wrong.mp4", "wrong.txt"):
        path = path.rename(path.with_name(name))
        found.add(file_medium(path))
    return found


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.jfif", "a.mpo", "a.png", "a.avif", "a.webp", "a.jp2", "a.bmp", "a.ppm"]
)
def test_a_picture_is_known_whatever_its_name(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    assert named_medium(name) == "image"
    assert media_of(tmp_path / name) == {"image"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.m4a", "aac", {}),
        ("a.aac", "aac", {}),
        ("a.mp3", "libmp3lame", {"rate": 8000}),
        ("a.mp3", "libmp3lame", {"cover": PIXELS}),
        ("a.m4a", "alac", {}),
        ("a.flac", "flac", {"cover": PIXELS}),
        ("a.opus", "libopus", {}),
        ("a.wma", "wmav2", {}),
        ("a.wav", "pcm_s16le", {}),
    ],
)
def test_a_sound_is_known_whatever_its_name_and_cover(tmp_path, name, codec, options):
    write_tone(str(tmp_path / name), 440, codec, **options)
    assert named_medium(name) == "audio"
    assert media_of(tmp_path / name) == {"audio"}


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.ts", "a.avi"])
def test_a_video_is_known_whatever_its_name(tmp_path, name):
    assert named_medium(name) == "video"
    assert media_of(write_video(tmp_path / name, [PIXELS] * 30)) == {"video"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("start", ["BMW by a café", "Python", "P1 is first", "GIF89a", "ID3 tags"])
def test_a_text_is_no_medium(tmp_path, start, encoding):
    for name in ("a.txt", "a.nfo", "a.ts"):
        (tmp_path / name).write_text(f"{start}, and so on.\n" * 300, encoding)
        assert file_medium(tmp_path / name) is None


def test_files_of_numbers_are_no_medium():
    rng = np.random.default_rng(0)
    for size in (9, 500, 9000, 90_000):
        for save in (np.save, np.savez, lambda file, x: scipy.io.savemat(file, {"x": x})):
            file = io.BytesIO()
            save(file, rng.normal(size=size))
            assert bytes_medium(file.getvalue()) is None
        assert {bytes_medium(rng.bytes(size)) for _ in range(10)} == {None}


def test_a_file_that_cannot_be_read_goes_by_its_name_so_that_it_fails_aloud(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    os.mkfifo(tmp_path / "pipe.jpg")
    for name in ("empty.jpg", "page.jpg", "pipe.jpg", "absent.HEIC", "nul\0.png"):
        assert file_medium(f"{tmp_path}/{name}") == "image"


def test_a_view_is_of_files_only_if_all_its_strings_name_files():
    assert view_medium(["a.jpg", "b.mp4", "c.mp4"]) == "image"
    assert view_medium(["a.mp4"]) == "video"
    assert view_medium(["see abc.net.au", "a dog"]) == "text"
    assert view_medium([[1, 2], [3, 4]]) == view_medium([]) == "vector"


def test_no_decoder_is_loaded_for_a_sentence():
    program = (
        "import sys; from ndcmh.core.media import medium_of; medium_of('A dog.');"
        "print({'av', 'PIL', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_an_iphones_picture_and_sound_are_read(real_data, tmp_path):
    for name, medium in (("red.heic", "image"), ("tone.m4a", "audio")):
        assert named_medium(name.upper()) == medium
        assert media_of(shutil.copy(real_data / "samples" / name, tmp_path / name)) == {medium}
    red, green, blue = open_image(real_data / "samples/red.heic", 64).getpixel((0, 0))
    assert red > 2 * max(green, blue)
    assert np.isfinite(AudioFeatures().read(real_data / "samples/tone.m4a")).all()
