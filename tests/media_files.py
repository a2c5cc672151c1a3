"""Generated sounds and videos, written with FFmpeg's encoders."""

from fractions import Fraction

import av
import numpy as np

REGULAR_KEY_FRAMES = {
    "libx264": {"sc_threshold": "0", "b_strategy": "0"},
    "mpeg4": {"sc_threshold": "1000000000"},
    "mpeg2video": {"sc_threshold": "1000000000"},
}


def numbered_picture(number, size=(96, 64)):
    """Return pixels whose eight upright stripes spell `number`, above a red band."""
    width, height = size
    bits = number >> (np.arange(width) * 8 // width) & 1
    pixels = np.tile((255 * bits).astype(np.uint8)[None, :, None], (height, 1, 3))
    pixels[-height // 4 :] = 255, 0, 0
    return pixels


def number_in(picture):
    stripes = np.asarray(picture.convert("L").resize((8, 4)))[1] > 127
    return int(stripes @ (1 << np.arange(8)))


def write_video(
    path,
    pictures,
    codec="libx264",
    rate=10,
    *,
    key_interval=12,
    rotation=0,
    mirrored=False,
    aspect=None,
    options=None,
    metadata=None,
    **opening,
):
    """Write a list of (height, width, 3) arrays at `rate` frames a second, and return the path."""
    with av.open(str(path), "w", options=options, **opening) as file:
        file.metadata.update(metadata or {})
        stream = file.add_stream(codec, rate, options=REGULAR_KEY_FRAMES.get(codec))
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.gop_size = key_interval
        if aspect:
            encoder.sample_aspect_ratio = Fraction(aspect)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for number, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_tone(file, hz, codec, rate=16_000, *, container=None, cover=None, seconds=1):
    """Write a tone to a path or a file object, with the pixels `cover` as its cover art."""
    wave = np.sin(2 * np.pi * hz * np.arange(seconds * rate) / rate) * np.hanning(seconds * rate)
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        stream.codec_context.bit_rate = 32_000
        if cover is not None:
            art = output.add_stream("png", width=cover.shape[1], height=cover.shape[0])
            art.codec_context.pix_fmt = "rgb24"
            art.disposition = av.stream.Disposition.attached_pic.value
            output.mux(art.encode(av.VideoFrame.from_ndarray(cover, "rgb24")) + art.encode())
        frame = av.AudioFrame.from_ndarray((wave[None] * 16_000).astype(np.int16), "s16", "mono")
        frame.rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode())
    return file
