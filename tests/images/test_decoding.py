"""Any image file gives the picture that its boxes were drawn on, or an error that says why not."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import write
from yolo_encode.core.views import View
from yolo_encode.images.decoding import decode, upright_pixels
from yolo_encode.images.headers import Header, contradiction, read_header
from yolo_encode.images.resizing import placed
from yolo_encode.support.errors import InputError, UsageError

BOX = np.zeros((32, 48), bool)
BOX[8:16, 16:24] = True
WHITE_BOX = (BOX * np.uint8(255))[..., None].repeat(3, axis=2)


def exif_block(*entries, order="<"):
    start = b"II*\0" if order == "<" else b"MM\0*"
    body = b"".join(struct.pack(f"{order}HHI4s", *entry) for entry in entries)
    return b"Exif\0\0" + start + struct.pack(f"{order}IH", 8, len(entries)) + body + bytes(4)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[("jpg", mode) for mode in ("L", "RGB", "CMYK")],
        *[("png", mode) for mode in ("P", "RGBA", "I;16")],
        *[("tif", mode) for mode in ("1", "L", "RGB", "I;16", "F")],
        ("webp", "RGB"),
    ],
)
def test_every_orientation_is_applied_or_ignored(tmp_path, suffix, mode):
    for orientation in range(1, 9):
        raw, path = Image.fromarray(WHITE_BOX), tmp_path / f"{orientation}.{suffix}"
        raw.getexif()[0x0112] = orientation
        raw.convert("L").convert(mode).save(path, exif=raw.getexif())
        upright = np.array(ImageOps.exif_transpose(raw))
        assert read_header(str(path)) == Header((48, 32), orientation)
        assert np.array_equal(upright_pixels(path) > 127, upright > 127)
        assert np.array_equal(upright_pixels(path, "ignore") > 127, WHITE_BOX > 127)
        with Image.open(path) as opened:
            assert np.array_equal(upright_pixels(opened) > 127, upright > 127)
        assert np.array_equal(upright_pixels(raw), upright)


@pytest.mark.parametrize(
    "block",
    [
        exif_block((0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 3, b"72\0\0")),
        exif_block((0x010F, 2, 9000, b"\xff\xff\0\0"), (0x0112, 4, 1, b"\6\0\0\0")),
        exif_block((0x0112, 3, 1, b"\0\6\0\0"), (0x8769, 4, 1, b"\xff\0\0\0"), order=">")[:-9],
    ],
)
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_no_other_exif_tag_matters(tmp_path, block, suffix):
    Image.fromarray(WHITE_BOX).save(tmp_path / f"a.{suffix}", exif=block)
    assert np.array_equal(upright_pixels(tmp_path / f"a.{suffix}")[..., 0] > 127, np.rot90(BOX, -1))


@pytest.mark.parametrize(
    ("suffix", "dtype", "dark", "bright", "shade"),
    [
        ("png", "u2", 200, 4000, 13),
        ("pnm", "u2", 7000, 7300, 0),
        ("tif", "u2", 3, 900, 1),
        ("tif", "i2", -1000, 400, 0),
        ("tif", "i4", -70_000, 1 << 30, 0),
        ("tif", "f4", 0.001, 0.005, 51),
        ("tif", "f8", -5, 1e9, 0),
    ],
)
def test_deep_images_keep_their_contrast(tmp_path, suffix, dtype, dark, bright, shade):
    grey, path = np.where(BOX, bright, dark).astype(dtype), tmp_path / f"a.{suffix}"
    cv2.imwrite(path, grey)
    assert np.array_equal(upright_pixels(path), np.maximum(WHITE_BOX, shade))
    assert np.array_equal(upright_pixels(grey.astype(f">{dtype}")), np.maximum(WHITE_BOX, shade))
    ground = np.full_like(grey, dark)
    cv2.imwrite(path, np.dstack([ground, ground, grey]))
    assert np.array_equal(upright_pixels(path), np.maximum(WHITE_BOX * [1, 0, 0], shade))
    assert read_header(str(path)) == Header((48, 32))


def test_values_that_are_not_numbers_take_no_contrast():
    values = np.array([[np.nan, np.inf, -np.inf, 2, 3, 7]], np.float32)
    assert upright_pixels(values)[0, :, 0].tolist() == [0, 255, 0, 0, 51, 255]


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "P.png", "RGBA.tif"])
def test_transparency_is_laid_on_white(tmp_path, name):
    image = Image.fromarray(np.dstack([0 * WHITE_BOX, WHITE_BOX[..., 0]]))
    image.convert(name.partition(".")[0]).save(tmp_path / name)
    assert np.array_equal(upright_pixels(tmp_path / name), 255 - WHITE_BOX)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_no_more(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(256, size=(160, 96, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", progressive=progressive)
    data, whole = path.read_bytes(), decode(path)
    assert not whole.cut_short and not decode(write(path, data + b"a trailer")).cut_short
    for short in (data[:-1], data[:-2], data[:-40], data[:-40] + bytes(500)):
        picture = decode(write(path, short))
        assert picture.cut_short and np.array_equal(picture.pixels[:140], whole.pixels[:140])
    with pytest.raises(InputError, match=r"a\.jpg.*cut short"):
        decode(write(path, data[: 300 if progressive else len(data) // 2]))


@pytest.mark.parametrize("content", [b"", b"<html>", b"\xff\xd8\xff\xe0\0", b"II*\0\x08\0\0\0"])
def test_what_is_no_image_is_named(tmp_path, content):
    assert read_header(str(write(tmp_path / "a.jpg", content))) is None
    with pytest.raises(InputError, match=r"a\.jpg cannot be read as an image"):
        decode(tmp_path / "a.jpg")


def test_an_array_with_its_channels_first_is_refused():
    with pytest.raises(UsageError, match=r"\(3, 32, 48\)"):
        decode(WHITE_BOX.transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_pillows_limit_on_pixels_neither_applies_nor_changes(tmp_path, monkeypatch, suffix):
    Image.fromarray(WHITE_BOX).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(upright_pixels(tmp_path / f"a.{suffix}") > 127, WHITE_BOX > 127)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_picture_over_the_limit_is_refused_by_its_header(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    write(path, data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="limit of 500,000,000 pixels"):
        decode(path)


def test_a_reduced_jpeg_is_never_smaller_than_asked(tmp_path):
    Image.new("RGB", (801, 403), "red").save(path := tmp_path / "a.jpg")
    for asked, shape in [((100, 50), (50, 100)), ((101, 50), (101, 200)), ((900, 9), (403, 801))]:
        pixels = upright_pixels(path, at_least=asked)
        assert pixels.shape[:2] == shape and (pixels[..., 0] > 250).all()


def test_a_placed_picture_is_padded_mirrored_and_smoothed():
    result = placed(WHITE_BOX, (96, 64), View(48, 37, flip=True), "letterbox")
    assert np.array_equal(result[2:34], WHITE_BOX[:, ::-1])
    assert (result[:2] == 114).all() and (result[34:] == 114).all()
    stripes = np.zeros((8, 400, 3), np.uint8)
    stripes[:, ::5] = 255
    assert (placed(stripes, (400, 8), View(16, 16), "stretch") == 51).all()


def test_a_wrong_size_names_the_option_that_mends_it():
    turned, plain = Header((200, 100), 6), Header((200, 100))
    assert contradiction("a", turned, (50, 100), "apply") is None
    assert "--exif ignore" in contradiction("a", turned, (200, 100), "apply")
    assert "--exif apply" in contradiction("a", turned, (100, 200), "ignore")
    message = contradiction("a", plain, (100, 200), "apply")
    assert "--sizes-from-images" in message and "--exif" not in message
