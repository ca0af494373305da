"""Roboflow's augmented copies of a photo, recognised by their file names."""

import re

IMAGE_SUFFIX = "(?i:jpe?g|jfif|png|bmp|webp|tiff?|gif|heic|avif)"
# `dog.jpg` is exported as `dog_jpg.rf.HASH.jpg`. Exporting that again appends another hash.
_COPY = re.compile(rf"(.+?)(?:_{IMAGE_SUFFIX})?\.rf\.[0-9A-Za-z].*\.")


def original_name(file_name: str) -> str | None:
    """Return `dog` for `train/dog_jpg.rf.HASH.jpg`, and None for a file that is no such copy."""
    if ".rf." not in file_name:
        return None
    match = _COPY.match(file_name.replace("\\", "/").rpartition("/")[2])
    return match[1] if match else None
