"""Users' text keeps its meaning whatever the locale."""

import json
import os
import subprocess
import sys

import yolo_encode
from tests.helpers import write, write_image

ASCII = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_class_with_an_accent_in_an_ascii_locale(tmp_path, out):
    write_image(tmp_path / "data/images/a.png", (80, 60))
    write(tmp_path / "data/labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "data/classes.txt", "é\n")
    build = "import sys, yolo_encode; yolo_encode.build('yolo', *sys.argv[1:], device='cpu')"
    subprocess.run([sys.executable, "-c", build, tmp_path / "data", out], env=ASCII, check=True)
    assert list(yolo_encode.open(out).classes) == ["é"]

    command = ["-m", "yolo_encode", "yolo", tmp_path / "data", "-o", out, "--classes", "ñ,é"]
    result = json.loads(subprocess.check_output([sys.executable, *command, "--json"], env=ASCII))
    assert (result["classes"], result["boxes"]["kept"]) == (["ñ", "é"], 1)
