"""Any image file gives the image that its boxes were drawn on, or an error that says why not."""

import errno
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from tests.helpers import write
from yolo_encode.core.views import View
from yolo_encode.images import headers
from yolo_encode.images.decoding import decode
from yolo_encode.images.headers import Header, read_header, size_mismatch, why_unreadable
from yolo_encode.images.resizing import to_input_image
from yolo_encode.support.errors import InputError, UsageError

BOX = np.zeros((32, 48), bool)
BOX[8:16, 16:24] = True
WHITE_BOX = (BOX * np.uint8(255))[..., None].repeat(3, axis=2)


def pixels_of(*args, **options):
    return decode(*args, **options).pixels


def assert_refused(path, cause):
    assert read_header(str(path)) is None and cause in why_unreadable(str(path))
    with pytest.raises(InputError, match=cause):
        decode(path)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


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
        assert np.array_equal(pixels_of(path) > 127, upright > 127)
        assert np.array_equal(pixels_of(path, "ignore") > 127, WHITE_BOX > 127)
        with Image.open(path) as opened:
            assert np.array_equal(pixels_of(opened) > 127, upright > 127)
        assert np.array_equal(pixels_of(raw), upright)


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
    assert np.array_equal(pixels_of(tmp_path / f"a.{suffix}")[..., 0] > 127, np.rot90(BOX, -1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_xmp_rotates_nothing(tmp_path, suffix):
    xmp, text = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/>', PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(WHITE_BOX).save(path, xmp=xmp, pnginfo=text, tiffinfo={700: xmp})
    assert xmp in path.read_bytes() and read_header(str(path)) == Header((48, 32))
    assert np.array_equal(pixels_of(path) > 127, WHITE_BOX > 127)


@pytest.mark.parametrize("cuts", [[], [*range(500, 4600, 500)], [2, 900, 950], [3000]])
@pytest.mark.parametrize("kind", [b"eXIf", b"zTXt"])
@pytest.mark.parametrize("padding", [0, 3000])
def test_exif_is_found_after_a_pngs_pixels(tmp_path, cuts, kind, padding):
    exif = exif_block((0x0112, 3, 1, b"\6\0\0\0")) + bytes(padding)
    dump = zlib.compress(f"\nexif\n{len(exif):8}\n{exif.hex()}\n".encode())
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in WHITE_BOX), 0)
    chunks = [
        png_chunk(b"IHDR", struct.pack(">II5B", 48, 32, 8, 2, 0, 0, 0)),
        *[png_chunk(b"IDAT", pixels[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)],
        png_chunk(kind, exif[6:] if kind == b"eXIf" else b"Raw profile type exif\0\0" + dump),
        png_chunk(b"IEND", b""),
    ]
    path = write(tmp_path / "a.png", b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert read_header(str(path)) == Header((48, 32), 6)
    assert np.array_equal(pixels_of(path), np.rot90(WHITE_BOX, -1))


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
    assert np.array_equal(pixels_of(path), np.maximum(WHITE_BOX, shade))
    if bright > 255:
        assert np.array_equal(pixels_of(grey.astype(f">{dtype}")), np.maximum(WHITE_BOX, shade))
    ground = np.full_like(grey, dark)
    cv2.imwrite(path, np.dstack([ground, ground, grey]))
    assert np.array_equal(pixels_of(path), np.maximum(WHITE_BOX * [1, 0, 0], shade))
    assert read_header(str(path)) == Header((48, 32))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_hot_and_dead_pixels_take_no_contrast(tmp_path, dtype):
    values, expected = np.where(BOX, 7300, 7000).astype(dtype), BOX * 255
    values[0, :5], values[1, :3], expected[0, :5] = 65535, 0, 255
    cv2.imwrite(tmp_path / "a.tif", values)
    assert np.array_equal(pixels_of(tmp_path / "a.tif")[..., 0], expected)


def test_a_small_spot_on_an_even_ground_is_kept():
    values = np.full((32, 48), 7000, np.uint16)
    values[3, 3] = 7300
    assert np.array_equal(pixels_of(values)[..., 0], (values > 7000) * 255)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("i8", 1), ("i4", 1), ("u4", 1), ("f4", 1), ("f8", 255), ("f2", 255)]
)
def test_a_dark_array_stays_dark(dtype, scale):
    dark = WHITE_BOX // 8 + np.uint8([3, 9, 20])
    assert np.array_equal(pixels_of((dark / scale).astype(dtype)), dark)


def tiff_file(path, bands, photometric, extra=(), planar=False):
    """Write an uncompressed TIFF of `[bands, h, w]`, in layouts that no library here writes."""
    count, height, width = bands.shape
    strips = list(bands) if planar else [bands.transpose(1, 2, 0)]
    tags = {256: [width], 257: [height], 258: [8 * bands.itemsize] * count, 262: [photometric]}
    tags |= {273: [8 + i * strips[0].nbytes for i in range(len(strips))], 277: [count]}
    tags |= {279: [strip.nbytes for strip in strips], 284: [1 + planar], 338: extra}
    body, entries = b"".join(strip.tobytes() for strip in strips), []
    for tag, values in tags.items():
        if values:
            value = values[0] if len(values) == 1 else 8 + len(body)
            entries.append(struct.pack("<HHII", tag, 4, len(values), value))
            body += struct.pack(f"<{len(values)}I", *values)
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return write(path, b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory)


RED_BOX_BANDS = np.array([BOX, 0 * BOX, 0 * BOX, BOX], np.uint16) * 65535


@pytest.mark.parametrize(
    ("bands", "photometric", "extra", "expected"),
    [
        (3, 2, [], WHITE_BOX * [1, 0, 0]),
        (4, 2, [0], WHITE_BOX * [1, 0, 0]),
        (4, 2, [], WHITE_BOX * [1, 0, 0]),
        (4, 2, [2], 255 - WHITE_BOX * [0, 1, 1]),
        (1, 0, [], 255 - WHITE_BOX),
    ],
)
def test_a_deep_tiff_is_read_by_its_tags(tmp_path, bands, photometric, extra, expected):
    path = tiff_file(tmp_path / "a.tif", RED_BOX_BANDS[:bands], photometric, extra)
    assert np.array_equal(pixels_of(path), expected)


@pytest.mark.parametrize(
    ("dtype", "bands", "tags", "cause"),
    [
        ("u2", 3, (1, [0, 0]), "3 bands that are not marked"),
        ("u1", 4, (1, [0, 0, 0]), "4 bands that are not marked"),
        ("u2", 3, (2, [], True), "16-bit bands in separate planes"),
        ("u2", 4, (5,), "neither grey nor RGB"),
    ],
)
def test_other_tiffs_are_refused_by_their_header(tmp_path, dtype, bands, tags, cause):
    path = tiff_file(tmp_path / "a.tif", RED_BOX_BANDS[:bands].astype(dtype), *tags)
    assert_refused(path, cause)


def test_values_that_are_not_numbers_take_no_contrast():
    values = np.array([[np.nan, np.inf, -np.inf, 2, 3, 7]], np.float32)
    assert pixels_of(values)[0, :, 0].tolist() == [0, 255, 0, 0, 51, 255]


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "P.png", "RGBA.tif"])
def test_transparency_is_laid_on_white(tmp_path, name):
    image = Image.fromarray(np.dstack([0 * WHITE_BOX, WHITE_BOX[..., 0]]))
    image.convert(name.partition(".")[0]).save(tmp_path / name)
    assert np.array_equal(pixels_of(tmp_path / name), 255 - WHITE_BOX)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_no_more(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(256, size=(160, 96, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", progressive=progressive)
    data, whole = path.read_bytes(), decode(path)
    assert not whole.cut_short and not decode(write(path, data + b"a trailer")).cut_short
    for short in (data[:-1], data[:-2], data[:-40], data[:-40] + bytes(500)):
        decoded = decode(write(path, short))
        assert decoded.cut_short and np.array_equal(decoded.pixels[:140], whole.pixels[:140])
    with pytest.raises(InputError, match=r"a\.jpg.*cut short"):
        decode(write(path, data[: 300 if progressive else len(data) // 2]))


@pytest.mark.parametrize("content", [b"", b"<html>", b"\xff\xd8\xff\xe0\0", b"II*\0\x08\0\0\0"])
def test_what_is_no_image_is_named(tmp_path, content):
    assert read_header(str(write(tmp_path / "a.jpg", content))) is None
    with pytest.raises(InputError, match=r"a\.jpg cannot be read as an image"):
        decode(tmp_path / "a.jpg")


def test_heic_is_named(tmp_path):
    path = write(tmp_path / "a.jpg", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    assert_refused(path, "HEIC: convert it to JPEG")


def test_pipes_folders_and_huge_files_are_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "c.png")
    assert_refused(tmp_path / "c.png", "pipe")
    assert_refused(tmp_path, "directory")
    assert_refused(tmp_path / "gone.png", "No such file")
    Image.fromarray(WHITE_BOX).save(path := tmp_path / "a.jpg")
    os.truncate(path, 2_700_000_000)  # sparse
    assert_refused(path, "2,700,000,000 bytes are over the limit")


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM, errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("step", ["_open_nonblocking", "_exif_orientation"])
def test_a_passing_failure_is_not_blamed_on_the_image(tmp_path, monkeypatch, number, step):
    def fail(*args):
        raise OSError(number, os.strerror(number))

    Image.fromarray(WHITE_BOX).save(path := tmp_path / "a.webp")
    monkeypatch.setattr(headers, step, fail)
    for read in (read_header, why_unreadable, decode):
        with pytest.raises(OSError, match=os.strerror(number)):
            read(str(path))


@pytest.mark.parametrize(
    "error",
    [MemoryError(), cv2.error("error: (-4:Insufficient memory) Failed to allocate 9 bytes")],
)
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_lack_of_memory_is_not_blamed_on_the_image(tmp_path, monkeypatch, error, suffix):
    def fail(*args):
        raise error

    cv2.imwrite(
        path := tmp_path / f"a.{suffix}", WHITE_BOX.astype("u1" if suffix == "jpg" else "u2")
    )
    monkeypatch.setattr(cv2, "imdecode", fail)
    with pytest.raises(MemoryError):
        decode(path)


def test_an_array_with_its_channels_first_is_refused():
    with pytest.raises(UsageError, match=r"\(3, 32, 48\)"):
        decode(WHITE_BOX.transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_pillows_limit_on_pixels_neither_applies_nor_changes(tmp_path, monkeypatch, suffix):
    Image.fromarray(WHITE_BOX).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(pixels_of(tmp_path / f"a.{suffix}") > 127, WHITE_BOX > 127)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_an_image_over_the_limit_is_refused_by_its_header(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    write(path, data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="limit of 500,000,000 pixels"):
        decode(path)


def test_a_reduced_jpeg_is_never_smaller_than_asked(tmp_path):
    Image.new("RGB", (801, 403), "red").save(path := tmp_path / "a.jpg")
    for asked, shape in [((100, 50), (50, 100)), ((101, 50), (101, 200)), ((900, 9), (403, 801))]:
        pixels = pixels_of(path, at_least=asked)
        assert pixels.shape[:2] == shape and (pixels[..., 0] > 250).all()


def test_a_placed_image_is_padded_mirrored_and_smoothed():
    result = to_input_image(WHITE_BOX, (96, 64), View(48, 37, flip=True), "letterbox")
    assert np.array_equal(result[2:34], WHITE_BOX[:, ::-1])
    assert (result[:2] == 114).all() and (result[34:] == 114).all()
    stripes = np.zeros((8, 400, 3), np.uint8)
    stripes[:, ::5] = 255
    assert (to_input_image(stripes, (400, 8), View(16, 16), "stretch") == 51).all()


def test_a_wrong_size_names_the_option_that_mends_it():
    turned, plain = Header((200, 100), 6), Header((200, 100))
    assert size_mismatch("a", turned, (50, 100), "apply") is None
    assert "--exif ignore" in size_mismatch("a", turned, (200, 100), "apply")
    assert "--exif apply" in size_mismatch("a", turned, (100, 200), "ignore")
    message = size_mismatch("a", plain, (100, 200), "apply")
    assert "--sizes-from-images" in message and "--exif" not in message
