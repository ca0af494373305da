"""A store's images as the network sees them, placed by the same geometry as their targets."""

import numpy as np
from PIL import Image, ImageOps

from yolo_encode.images.decoding import load
from yolo_encode.model.geometry import window
from yolo_encode.model.views import Size, View

PADDING = (114, 114, 114)


def network_input(path: str | None, size: Size, view: View, resize: str) -> Image.Image:
    """The RGB picture of an image annotated as `size`. Without a file, its window is blank."""
    left, top, width, height = (int(x[0]) for x in window(np.array([size]), view, resize))
    if path is None:
        picture = Image.new("RGB", (width, height), "whitesmoke")
    else:
        picture = load(path, size, (width, height))
    if picture.size != view.size:
        picture, inner = Image.new("RGB", view.size, PADDING), picture
        picture.paste(inner, (left, top))
    return ImageOps.mirror(picture) if view.flip else picture
