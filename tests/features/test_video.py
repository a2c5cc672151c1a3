import io
import socket

import numpy as np
import pytest
from PIL import Image

from media_files import number_in, numbered_picture, write_tone, write_video
from ndcmh.core import limits
from ndcmh.core.frames import frame_name, frame_payload, split_frame_name
from ndcmh.core.items import Payload
from ndcmh.core.media import file_medium
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features.video import frame_at, middle_frame, sample_frames

NUMBERED = [numbered_picture(number) for number in range(225)]


def opened(jpeg):
    return Image.open(io.BytesIO(jpeg))


@pytest.mark.parametrize("key_interval", [12, 110])
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.mts", "libx264"),
        ("a.flv", "libx264"),
        ("a.mov", "mjpeg"),
        ("a.webm", "libvpx"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_every_interval_gives_the_frame_of_its_time_and_gives_it_again(
    tmp_path, name, codec, key_interval
):
    path = write_video(tmp_path / name, NUMBERED, codec, 25, key_interval=key_interval)

    frames = list(sample_frames(path))

    assert file_medium(path) == "video"
    assert [frame.time_s // 2 for frame in frames] == [0, 1, 2, 3, 4]
    for time_s, jpeg in frames:
        slack = 1 if name == "a.mpg" else 0  # in which small frames share a timestamp
        assert abs(number_in(opened(jpeg)) - round(25 * time_s)) <= slack
        assert frame_at(path, time_s) == jpeg
    assert middle_frame(path) == frames[2]


def test_any_time_gives_the_frame_that_a_player_shows(tmp_path):
    path = write_video(tmp_path / "a.mp4", NUMBERED[:40], rate=4)
    for time_s in (0, 0.24, 0.25, 2.99, 3.0, 7.6, 9.99):
        assert number_in(opened(frame_at(path, time_s))) == int(4 * time_s)
    for time_s in (-1, 60, float("nan")):
        with pytest.raises(InvalidInputError, match="no frame at"):
            frame_at(path, time_s)


def test_a_still_scene_gives_one_frame_despite_noise(tmp_path):
    rng = np.random.default_rng(0)
    scenes = [NUMBERED[5]] * 12 + [NUMBERED[9]] * 12 + [NUMBERED[5]] * 4
    noisy = [(0.9 * scene + rng.uniform(0, 12, scene.shape)).astype(np.uint8) for scene in scenes]
    path = write_video(tmp_path / "a.mp4", noisy, rate=2, key_interval=4)
    assert [frame.time_s for frame in sample_frames(path)] == [0, 6, 12]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_phones_video_is_upright(tmp_path, turns, mirrored):
    stored = np.rot90(NUMBERED[7][:, ::-1] if mirrored else NUMBERED[7], -turns).copy()
    path = write_video(tmp_path / "a.mov", [stored], rotation=90 * turns, mirrored=mirrored)
    [frame] = sample_frames(path)
    assert np.abs(np.asarray(opened(frame.jpeg), int) - NUMBERED[7]).mean() < 8


@pytest.mark.parametrize(
    ("size", "aspect", "expected"), [((96, 64), "4/3", (128, 64)), ((1280, 720), None, (683, 384))]
)
def test_frames_are_small_and_have_square_pixels(tmp_path, size, aspect, expected):
    path = write_video(tmp_path / "a.mp4", [numbered_picture(3, size)], aspect=aspect)
    assert opened(middle_frame(path).jpeg).size == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", None), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)],
)
def test_a_video_cut_in_half_is_refused(tmp_path, name, options):
    path = write_video(tmp_path / name, NUMBERED, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert file_medium(path) == "video"
    with pytest.raises(InvalidInputError, match=r"damaged|cut short"):
        next(sample_frames(path))


def test_a_recording_that_states_no_length_is_read(tmp_path):
    path = write_video(tmp_path / "a.webm", NUMBERED[:50], "libvpx", options={"live": "1"})
    frames = list(sample_frames(path))
    assert len(frames) == 3 and frame_at(path, frames[2].time_s) == frames[2].jpeg


@pytest.mark.parametrize("limit", ["VIDEO_SECONDS", "VIDEO_BYTES", "VIDEO_PIXELS"])
def test_a_video_past_a_limit_is_refused_before_any_frame(tmp_path, monkeypatch, limit):
    path = write_video(tmp_path / "a.mp4", NUMBERED[:50])
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=3))
    with pytest.raises(LimitExceededError, match=getattr(limits, limit).what):
        next(sample_frames(path))


def test_a_sound_with_cover_art_and_a_missing_file_are_no_videos(tmp_path):
    song = write_tone(str(tmp_path / "a.mp3"), 440, "libmp3lame", cover=NUMBERED[1])
    with pytest.raises(InvalidInputError, match="holds no video"):
        next(sample_frames(song))
    with pytest.raises(InvalidInputError, match="No such file"):
        next(sample_frames(tmp_path / "absent.mp4"))


def test_no_file_or_address_that_a_playlist_names_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "real.ts", NUMBERED[:20])
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            hls.format(url),
            hls.format("real.ts"),
            "ffconcat version 1.0\nfile real.ts\n",
        ):
            for name in ("list.m3u8", "list.mp4"):
                (tmp_path / name).write_text(text)
                assert file_medium(name) is None
                with pytest.raises(InvalidInputError, match="is no video"):
                    next(sample_frames(name))
        with pytest.raises(InvalidInputError, match="No such file"):
            next(sample_frames(url))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_frames_name_leads_back_to_its_video_and_time():
    assert frame_name("a#t=1.0/b.mp4", 12) == "a#t=1.0/b.mp4#t=12.0"
    for time_s in (0.0, 0.001, 14_399.967):
        assert split_frame_name(frame_name("a#t=1.0/b.mp4", time_s)) == ("a#t=1.0/b.mp4", time_s)
    assert split_frame_name("a#t=1.0.jpg") == ("a#t=1.0.jpg", None)
    payload = frame_payload(Payload(uri="file:///b.mp4", metadata={"by": "me"}), 12.0)
    assert payload == Payload(uri="file:///b.mp4#t=12.0", metadata={"by": "me", "time_s": 12.0})
