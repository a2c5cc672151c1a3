import io
import struct

import numpy as np
import pytest
import soundfile

import services
from media_files import write_tone
from ndcmh import NDCMH, Client, EdgeClient
from ndcmh.core import limits
from ndcmh.errors import InvalidInputError, LimitExceededError
from ndcmh.features.audio import BANDS, AudioFeatures, log_mel, open_sound


def sound(hz, rate=8000, seconds=0.3, level=0.5, channels=1, kind="WAV", quiet_s=0):
    wave = level * np.sin(2 * np.pi * hz * np.arange(int(rate * seconds)) / rate)
    wave = np.pad(wave * np.hanning(len(wave)), int(rate * quiet_s))
    file = io.BytesIO()
    soundfile.write(file, np.tile(wave[:, None], channels), rate, format=kind)
    return file.getvalue()


@pytest.mark.parametrize("hz", [300, 1000, 3000])
def test_a_tone_is_loudest_in_its_own_mel_band(hz):
    low, own, high = 2595 * np.log10(1 + np.array([60, hz, 4000]) / 700)
    centres = np.linspace(low, high, BANDS + 2)[1:-1]
    assert log_mel(*open_sound(sound(hz))).mean(axis=0).argmax() == np.abs(centres - own).argmin()


@pytest.mark.parametrize(
    "recording",
    [{"rate": 44_100}, {"level": 0.05}, {"channels": 2}, {"kind": "FLAC"}, {"quiet_s": 1}],
)
def test_how_a_sound_was_recorded_matters_less_than_its_pitch(recording):
    same, other, plain = map(
        AudioFeatures().read, (sound(500, **recording), sound(700), sound(500))
    )
    assert np.linalg.norm(same - plain) < 0.25 * np.linalg.norm(other - plain)


def test_a_sound_shorter_than_a_frame_has_finite_features():
    assert np.isfinite(AudioFeatures().read(sound(900, seconds=0.002))).all()


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (sound(500, level=0), "silent"),
        (sound(500, seconds=0), "empty"),
        (sound(500)[:30], "cannot read the sound"),
        ("absent.wav", "absent.wav: cannot read the sound: No such file"),
        (3, "a sound is a path"),
    ],
    ids=range(5),
)
def test_a_broken_sound_is_named(item, message):
    with pytest.raises(InvalidInputError, match=message):
        AudioFeatures().read_all([item])


def test_sounds_and_texts_find_each_other_through_the_fog(tmp_path):
    names = {300: "low hum", 900: "middle beep", 2500: "high whistle"}
    sounds = [sound(hz * drift) for hz in names for drift in np.linspace(0.9, 1.1, 8)]
    texts = np.repeat([*names.values()], 8).tolist()
    model = NDCMH(16, random_state=0).fit({"audio": sounds, "text": texts}, texts)
    with services.cloud_server(tmp_path) as cloud, Client(cloud.address) as client:
        client.publish_model(model, "default")
        with services.fog_server(cloud.address) as fog, EdgeClient(fog.address) as edge:
            edge.index([*names], [sound(hz + 7) for hz in names], modality="audio")
            edge.index([*names], [*names.values()], modality="text")
            assert edge.search(["whistle"], 1)[0].ids.tolist() == [2500]
            assert edge.search([sound(880, rate=16_000)], 1)[0].ids.tolist() == [900]
            compressed = tone(900, "aac", "ipod"), tone(900, "libmp3lame", "mp3", rate=8000)
            for file in (*compressed, streamed(sound(900, kind="FLAC"))):
                assert edge.search(file, 1)[0].ids.tolist() == [900]
            assert edge.search([sound(310)], 1, target="audio")[0].ids.tolist() == [300]


def tone(hz, codec, container, **options):
    return write_tone(io.BytesIO(), hz, codec, container=container, **options).getvalue()


def streamed(flac):
    """Return a FLAC file as it is when written to a pipe, with no length in its header."""
    return flac[:21] + bytes([flac[21] & 0xF0]) + bytes(20) + flac[42:]


@pytest.mark.parametrize(
    ("codec", "container", "options"),
    [
        ("aac", "ipod", {}),
        ("aac", "adts", {"seconds": 40}),
        ("aac", "matroska", {"rate": 44_100, "seconds": 40}),
        ("alac", "ipod", {}),
        ("libmp3lame", "mp3", {"rate": 8000}),
        ("libmp3lame", "mp3", {"cover": np.zeros((64, 64, 3), np.uint8)}),
        ("libopus", "webm", {}),
        ("wmav2", "asf", {}),
    ],
)
def test_a_compressed_sound_keeps_its_pitch_and_length(codec, container, options):
    file = tone(700, codec, container, **options)
    samples, rate = open_sound(file)
    assert len(samples) / rate == pytest.approx(options.get("seconds", 1), abs=0.2)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(700, abs=2)
    assert AudioFeatures().memory_needed(file) > samples.nbytes


def test_a_header_that_claims_millions_of_packets_is_refused_before_they_are_indexed():
    m4a = bytearray(tone(700, "aac", "ipod"))
    struct.pack_into(">II", m4a, m4a.index(b"stsz") + 8, 1, 30_000_000)
    with pytest.raises(LimitExceededError, match="packets in an M4A sound"):
        AudioFeatures().memory_needed(bytes(m4a))


def test_a_streamed_flac_has_the_samples_of_an_ordinary_one():
    flac = sound(500, channels=2, kind="FLAC", seconds=2)
    assert np.array_equal(open_sound(streamed(flac))[0], open_sound(flac)[0])


def test_a_sound_of_unstated_length_is_held_to_the_limits_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(limits, "AUDIO_SECONDS", limits.AUDIO_SECONDS._replace(most=2))
    with pytest.raises(LimitExceededError, match="seconds in a sound"):
        AudioFeatures().memory_needed(streamed(sound(500, kind="FLAC", seconds=4)))
