import io

import numpy as np
import pytest
import soundfile

import services
from ndcmh import NDCMH, Client, EdgeClient
from ndcmh.errors import InvalidInputError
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
            assert edge.search([sound(310)], 1, target="audio")[0].ids.tolist() == [300]
