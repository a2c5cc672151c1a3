"""What an image's header says about decoding it: the memory needed, and the bits Pillow drops."""

import io
import math
import struct
import sys
from typing import Any

from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

# What these decoders hold beside Pillow's picture: whole frames, at up to 16 bits a sample.
DECODER_BYTES_PER_PIXEL = {"WEBP": 10, "AVIF": 16, "GIF": 1, "JPEG2000": 32, "PSD": 4}
JPEG_BYTES_PER_COLUMN = 512  # a few rows of blocks
# TIFF compressions that decode straight into one strip's buffer.
STREAMED = ("raw", "packbits", "tiff_lzw", "tiff_deflate", "tiff_adobe_deflate")
# Pillow keeps the high byte of 16-bit colour. In the other byte order, it keeps the low one.
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_MODES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in OTHER_BYTE_ORDER.items()
}
# Grey with alpha has no such mode. This one puts the grey's low byte in red alone.
GREY_IN_RED = "ARGB"
LOW_BYTE_MODES["LA;16B"] = GREY_IN_RED


def low_byte_tiles(image: Image.Image) -> list[Any]:
    """Return tiles that decode the low bytes of an opened file, or none if Pillow drops none."""
    if not isinstance(image, PngImagePlugin.PngImageFile | TiffImagePlugin.TiffImageFile):
        return []
    tiles = []
    for tile in image.tile:
        mode, *others = [tile.args] if isinstance(tile.args, str) else tile.args or [None]
        if mode not in LOW_BYTE_MODES:
            return []
        tiles.append(tile._replace(args=(LOW_BYTE_MODES[mode], *others)))
    return tiles


def decoder_bytes(image: Image.Image, file_bytes: int) -> int:
    """Return the most that decoding an opened file holds, apart from the resulting picture."""
    pixels = image.width * image.height
    can_be_mended = image.format in ("JPEG", "PNG")  # which takes two more copies
    contents = (4 if can_be_mended else 2) * file_bytes
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        if _has_one_scan(image):
            return contents + JPEG_BYTES_PER_COLUMN * image.width
        # It keeps every 16-bit coefficient, even when it is decoded smaller.
        return contents + 2 * len(image.getbands()) * (image.width + 32) * (image.height + 32)
    if isinstance(image, PngImagePlugin.PngImageFile):
        text = min(1000 * file_bytes, PngImagePlugin.MAX_TEXT_MEMORY)  # it may be deflated
        other_frames = 2 * 4 * pixels if image.is_animated else 0
        return contents + text + other_frames
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return contents + _tiff_buffer_bytes(image)
    if image.format == "HEIF":
        return contents + _heif_bytes_per_pixel(image) * pixels
    return contents + DECODER_BYTES_PER_PIXEL.get(image.format or "", 0) * pixels


def _heif_bytes_per_pixel(image: Image.Image) -> int:
    """Return what libheif's planes take beyond a second picture, which is made only after them."""
    is_like_a_phones = image.info.get("chroma") == 420 and not image.has_transparency_data
    if image.info.get("bit_depth", 8) > 8:
        return 3 if is_like_a_phones else 13
    return 2 if is_like_a_phones else 5


def _has_one_scan(image: JpegImagePlugin.JpegImageFile) -> bool:
    """Return whether the first scan, after whose header Pillow stopped, is the whole picture."""
    n_bands = len(image.getbands())
    length = 6 + 2 * n_bands
    assert image.fp is not None
    image.fp.seek(-2 - length, io.SEEK_CUR)
    has_every_band = image.fp.read(2 + length).startswith(
        struct.pack(">HHB", 0xFFDA, length, n_bands)
    )
    return has_every_band and not image.info.get("progressive")


def _tiff_buffer_bytes(image: TiffImagePlugin.TiffImageFile) -> int:
    """Return the buffers of one strip or tile. A tile may be larger than the picture."""
    tags = image.tag_v2
    rows = tags[TiffImagePlugin.IMAGELENGTH]
    rows = min(rows, tags.get(TiffImagePlugin.ROWSPERSTRIP, rows))
    rows = tags.get(TiffImagePlugin.TILELENGTH, rows)
    columns = tags.get(TiffImagePlugin.TILEWIDTH, tags[TiffImagePlugin.IMAGEWIDTH])
    samples = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    sample_bits = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    pixel_bytes = math.ceil(samples * sample_bits / 8)
    is_streamed = image.info["compression"] in STREAMED
    return int(rows * columns * pixel_bytes) * (1 if is_streamed else 4)
