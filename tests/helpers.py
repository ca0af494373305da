"""Small annotation files, and ways to run the product on them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import yolo_encode
from yolo_encode.cli import cli

REPO = Path(__file__).parents[1]
SAMPLE = REPO / "sample_data"
DATA = REPO / "tests/data"
CORPUS = REPO.parent / "shared/corpus"
FAULTS = REPO.parent / "shared/faults"
needs_faults = pytest.mark.skipif(not FAULTS.exists(), reason="needs the faulty inputs")
needs_corpus = pytest.mark.skipif(not CORPUS.exists(), reason="needs the real datasets")


def run(*args):
    """The command line in this process. A traceback fails the test."""
    return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)


def run_json(*args, code=0):
    result = run(*args, "--json")
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def refusal(*args, code=1):
    result = run(*args)
    assert result.exit_code == code, result.output
    return result.stderr


def start(*args, before="", **options):
    """The command line in a process of its own, after the Python statements `before`."""
    code = f"{before}\nfrom yolo_encode.cli import main\nmain()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], **pipes, **options)


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    return process.returncode, stdout, stderr


def build(source, store, **options):
    source_format = "coco" if str(source).endswith(".json") else "voc"
    return yolo_encode.build(source_format, source, store, **{"device": "cpu"} | options)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size, orientation=None, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.new("RGB", size, colour).save(path, exif=exif)
    return path


def voc_object(name="cat", box=(11, 21, 50, 60), more=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object>"


def voc_xml(*objects, size=(100, 80), more=""):
    sizes = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation>{more}{sizes}{''.join(objects)}</annotation>"


def voc_folder(folder, *names, label="cat"):
    for name in names:
        write(folder / f"{name}.xml", voc_xml(voc_object(label)))
    return folder


def annotation(**fields):
    return {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40]} | fields


def image(**fields):
    return {"id": 1, "file_name": "a.jpg", "width": 100, "height": 80} | fields


def coco(annotations=None, images=None, categories=None):
    return {
        "images": [image()] if images is None else images,
        "annotations": [annotation()] if annotations is None else annotations,
        "categories": [{"id": i, "name": n} for i, n in (categories or {1: "cat"}).items()],
    }


def coco_file(path, *args, **kwargs):
    return write(path, json.dumps(coco(*args, **kwargs)))


def tree(folder):
    """Every file's bytes, by its path inside the folder."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def flip_byte(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)
