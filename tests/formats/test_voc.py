"""Each form of VOC XML file that is read, and each that is refused."""

import math

import pytest

from tests.helpers import (
    FAULTS,
    needs_faults,
    refusal,
    run_json,
    voc_folder,
    voc_object,
    voc_xml,
    write,
    write_image,
)
from yolo_encode import InputError, read_voc
from yolo_encode.formats.parsed import BadFile
from yolo_encode.formats.voc.parsing import XmlReader

BOX = [10, 20, 50, 60]
PLAIN = voc_xml(voc_object("chât"))
CORNERS = "<ymax>60</ymax><xmax>50</xmax><ymin>21</ymin><xmin>11</xmin>"


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\r\n{PLAIN}'


def outlined(outline):
    return voc_xml(f"<object><name>chât</name>{outline}</object>")


SAME = {
    "plain": PLAIN,
    "any order": f"<annotation><object><bndbox>{CORNERS}</bndbox><name>chât</name></object>"
    "<size><height>80</height><width>100</width></size></annotation>",
    "parts and attributes": voc_xml(
        voc_object(
            "chât",
            more=voc_object("head", (1, 2, 3, 4)).replace("object", "part")
            + "<attributes><name>x</name><difficult>1</difficult></attributes>",
        )
    ),
    "padded and fractional": voc_xml(voc_object("\n chât\t", (" 11.0\n", "021", "5e1", "+60."))),
    "float sizes": voc_xml(voc_object("chât"), size=("100.0", " 80,0 ")),
    "decomposed name": voc_xml(voc_object("cha\u0302t")),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": declared("UTF-16").encode("utf-16"),
    "UTF-16 declared as UTF-8": declared("utf-8").encode("utf-16"),
    "UTF-8 declared as UTF-16": declared("utf-16").encode("utf-8-sig"),
    "Windows-1252": declared("windows-1252").encode("cp1252"),
    "blank lines first": "\r\n  " + declared("utf-8"),
    "tag case": PLAIN.replace("object", "Object").replace("xmin", "XMin").replace("size", "SIZE"),
    "namespace": PLAIN.replace("<annotation>", '<annotation xmlns="urn:x">'),
    "comment and CDATA": voc_xml(
        voc_object("<![CDATA[ch]]><!-- c -->ât", ("1<!---->1", 21, 50, 60))
    ),
    "internal entity": '<!DOCTYPE a [<!ENTITY e "ât">]>' + voc_xml(voc_object("ch&e;")),
    "objects wrapper": voc_xml(f"<objects>{voc_object('chât')}</objects>"),
    "polygon": outlined(
        "<polygon><x1>11</x1><y1>60</y1><x2>50</x2><y2>30</y2><x3>20</x3><y3>21</y3></polygon>"
    ),
    "points": outlined(
        "<bndbox/><polygon><pt><x>11</x><y>21</y></pt><pt><x>50</x><y>60</y></pt></polygon>"
    ),
    "bndbox before polygon": voc_xml(voc_object("chât", more="<polygon><x1>1</x1></polygon>")),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_forms_of_one_file(tmp_path, content):
    data = read_voc(write(tmp_path / "a.xml", content).parent)
    assert (data.xyxy.tolist(), data.classes, data.kinds.tolist()) == ([BOX], ["chât"], [0])
    assert (data.ids, data.sizes.tolist(), data.findings) == (["a"], [[100, 80]], [])


def read_one(tmp_path, *objects, **options):
    return read_voc(write(tmp_path / "a.xml", voc_xml(*objects, size=(2000, 80))).parent, **options)


@pytest.mark.parametrize(
    ("pixels", "box"), [(None, BOX), ("exact", [11, 21, 50, 60]), ("darknet", [10, 20, 49, 59])]
)
def test_pixel_conventions(tmp_path, pixels, box):
    assert read_one(tmp_path, voc_object(), pixels=pixels).xyxy.tolist() == [box]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("50,5", 50.5),
        ("1234,567", 1234.567),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234", 1234),
    ],
)
def test_number_spellings(tmp_path, text, value):
    assert read_one(tmp_path, voc_object(box=(1, 1, text, 9))).xyxy[0, 2] == value


def test_an_ambiguous_number_is_an_error(tmp_path):
    with pytest.raises(
        InputError, match=r"a.xml: object 2: .*'1,234' is ambiguous.* 1234 or 1.234"
    ):
        read_one(tmp_path, voc_object(), voc_object(box=(1, 1, "1,234", 9)))


@pytest.mark.parametrize(
    ("text", "kind"),
    [("", 0), ("0", 0), ("False", 0), ("Unspecified", 0), (" 1 ", 1), ("true", 1), ("1.0", 1)],
)
def test_difficult(tmp_path, text, kind):
    marked = voc_object(box=(1, 1, 9, 9), more=f"<difficult>{text}</difficult>")
    data = read_one(tmp_path, marked, voc_object())
    assert (data.kinds[0], data.counts.difficult, data.counts.kept) == (kind, kind, 2 - kind)
    assert read_one(tmp_path, marked, keep_difficult=True).counts.kept == 1


def test_rotated_box(tmp_path):
    box = f"<cx>40</cx><cy>40</cy><w>40</w><h>10</h><angle>{math.pi / 2}</angle>"
    data = read_one(
        tmp_path, f"<object><name>a</name><robndbox>{box}</robndbox></object>", pixels="exact"
    )
    assert data.xyxy[0].tolist() == pytest.approx([35, 20, 45, 60])


def test_each_of_several_bndboxes_counts(tmp_path):
    assert (
        read_one(
            tmp_path, voc_object(box=(1, 1, 9, 9), more=f"<bndbox>{CORNERS}</bndbox>")
        ).counts.kept
        == 2
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (voc_object(box=(5, 5, 5, 9)), "0 or less"),
        (voc_object(box=(9, 5, 5, 9)), "0 or less"),
        (voc_object(box=(5, "NaN", 9, 9)), "finite"),
        (voc_object(box=(5, "", 9, "x")), "finite"),
        ("<object><name>cat</name></object>", "finite"),
        (voc_object(box=(5, 90, 9, 99)), "nothing of it"),
        (voc_object(" "), "no name"),
    ],
)
def test_invalid_boxes_are_dropped_and_named(tmp_path, bad, cause):
    data = read_one(tmp_path, voc_object(), bad)
    assert (data.counts.read, data.counts.kept, data.counts.invalid) == (2, 1, 1)
    with pytest.raises(InputError, match=f"a.xml: object 2.*{cause}"):
        read_one(tmp_path, voc_object(), bad, strict=True)


def test_clipping_is_named_above_one_pixel(tmp_path):
    assert read_one(tmp_path, voc_object(box=(0, 0, 9, 81)), strict=True).xyxy.tolist() == [
        [0, 0, 9, 80]
    ]
    data = read_one(tmp_path, voc_object(box=(1, 1, 9, 83)))
    assert (data.xyxy.tolist(), [f.kind for f in data.findings]) == ([[0, 0, 9, 80]], ["clipped"])
    with pytest.raises(InputError, match="3 px outside the 2000x80 image"):
        read_one(tmp_path, voc_object(box=(1, 1, 9, 83)), strict=True)


def test_a_file_without_objects_is_background(tmp_path):
    write(voc_folder(tmp_path, "b") / "a.xml", voc_xml())
    assert read_voc(tmp_path).offsets.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("xml", "file_name", "image_path"),
    [
        ("a.xml", "", "a.jpg"),
        ("a.xml", "stale.jpg", "a.PNG"),
        ("a.xml", "b", "b.jpg"),
        ("a.xml", "C:\\data\\b.jpg", "b.jpg"),
        ("Annotations/a.xml", "a.jpg", "JPEGImages/a.jpg"),
        ("x/annotations/y/a.xml", "", "x/images/y/a.png"),
    ],
)
@pytest.mark.parametrize("size", [None, (0, 0), ("", 80)])
def test_a_missing_size_is_read_from_the_image(tmp_path, xml, file_name, image_path, size):
    write(
        tmp_path / xml, voc_xml(voc_object(), size=size, more=f"<filename>{file_name}</filename>")
    )
    write_image(tmp_path / "stale.jpg", (5, 5))
    write_image(tmp_path / image_path, (70, 90), orientation=6)
    pair_by = "name" if file_name == "stale.jpg" else None  # both names find an image
    assert read_voc(tmp_path, pair_by=pair_by).sizes.tolist() == [[90, 70]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_orientation_in_each_format(tmp_path, suffix):
    write(tmp_path / "xml/a.xml", voc_xml(voc_object(), size=None))
    write_image(tmp_path / f"elsewhere/a.{suffix}", (70, 90), orientation=8)
    assert read_voc(tmp_path / "xml", images=tmp_path / "elsewhere").sizes.tolist() == [[90, 70]]


BAD_FILES = {
    "cut": (PLAIN[:-9], "malformed XML"),
    "empty": ("", "empty"),
    "undeclared": (PLAIN.encode("cp1252"), "Save it as UTF-8"),
    "cvat": ("<annotations><version>1.1</version></annotations>", "CVAT"),
    "labelme": ("<annotation><imagesize/></annotation>", "LabelMe"),
    "wrapped": (voc_xml(f"<items>{voc_object()}</items>"), "directly under"),
    "one wrapped": (voc_xml(voc_object(), f"<group>{voc_object()}</group>"), "directly under"),
    "nested": (voc_xml(voc_object(more=voc_object("dog"))), "directly under"),
    "other": ("<project/>", "another tool"),
    "deep": ("<annotation>" * 300, "limit of 256"),
    "flag": (voc_xml(voc_object(more="<difficult>maybe</difficult>")), "'maybe'"),
    "sizeless": (voc_xml(voc_object(), size=None), "no readable image"),
    "vast": (voc_xml(voc_object(), size=(10**12, 5)), "limit"),
}


def test_one_run_names_every_bad_file(tmp_path, out):
    source = voc_folder(tmp_path / "voc", *range(2100))
    for name, (content, _) in BAD_FILES.items():
        write(source / f"{len(name)}{name}.xml", content)
    message = refusal("voc", source, "-o", out)
    for name, (_, cause) in BAD_FILES.items():
        assert any(f"{name}.xml" in line and cause in line for line in message.splitlines()), name
    assert "--skip-bad" in message
    assert "--images" in message
    assert not list(out.parent.iterdir())

    result = run_json("voc", source, "-o", out, "--skip-bad", "--strict", "--size", 32)
    assert (result["images"], result["findings"]["skipped"]) == (2100, len(BAD_FILES))


def test_entities_never_read_a_file(tmp_path, out):
    secret = write(tmp_path / "secret.txt", "hunter2")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    source = write(tmp_path / "voc/a.xml", doctype + voc_xml(voc_object("x&e;"))).parent
    message = refusal("voc", source, "-o", out)
    assert "Entity 'e'" in message
    assert "hunter2" not in message


def test_entities_cannot_fill_the_memory(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    write(
        tmp_path / "a.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]>' + voc_xml(voc_object("&e10;")),
    )
    with pytest.raises(InputError, match="amplification"):
        read_voc(tmp_path)


def rotated(degrees, box=(61, 36, 140, 45)):
    attributes = {"occluded": "False", "rotation": degrees}
    tags = [
        f"<attribute><name>{k}</name><value>{v}</value></attribute>" for k, v in attributes.items()
    ]
    return voc_object(box=box, more=f"<attributes>{''.join(tags)}</attributes>")


@pytest.mark.parametrize(
    ("marked", "pixels", "box"),
    [
        (rotated("0.0"), "voc", [60, 35, 140, 45]),
        (rotated("left"), "voc", [60, 35, 140, 45]),
        (rotated("90.0"), "voc", [95, 0, 105, 80]),
        (rotated(-270), "exact", [96, 1, 105, 80]),
        (rotated(90), "darknet", [95, 0, 104, 79]),
        (rotated(45, (91, 31, 110, 50)), "voc", [85.858, 25.858, 114.142, 54.142]),
        (rotated(90, (80.5, 30, 120.5, 50)), "voc", [90.5, 20, 110.5, 60]),
    ],
)
def test_cvat_rotation(tmp_path, marked, pixels, box):
    data = read_one(tmp_path, marked, pixels=pixels)
    assert data.xyxy[0].tolist() == pytest.approx(box, abs=1e-3)


@needs_faults
def test_the_drawn_rotation_fault():
    assert read_voc(FAULTS / "rotation-attribute").xyxy.tolist() == [[95, 10, 105, 90]]


def test_a_fractional_box_is_continuous_already(tmp_path):
    objects = voc_object(box=(10, 20, 50.5, 60)), voc_object()
    assert read_one(tmp_path, *objects).xyxy.tolist() == [[10, 20, 50.5, 60], BOX]
    assert read_one(tmp_path, *objects, pixels="darknet").xyxy[0].tolist() == [9, 19, 49.5, 59]


@pytest.mark.parametrize(
    "content", [*SAME.values(), *(bad for bad, _ in BAD_FILES.values())], ids=[*SAME, *BAD_FILES]
)
def test_files_of_one_markup_read_as_each_does_alone(content):
    content = content if isinstance(content, bytes) else content.encode()
    texts = [b"60", b"6 0 ", b"a&amp;b", b"6]]>", b"\xff", b"\x01", b" 7", b"6\r\n1", b"8", b"a>b"]
    contents = [content.replace(b"60", text) for text in texts for _ in range(4)]
    contents += [file.replace("chât".encode(), b"x") for file in contents] + ["unreadable"] * 4

    def read(reader, file):
        try:
            return list(reader.read(file))
        except BadFile as error:
            return str(error)

    shared = XmlReader()
    assert [read(shared, x) for x in contents] == [read(XmlReader(), x) for x in contents]
