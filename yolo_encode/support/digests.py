"""The checksum of a file, read in blocks so that its size does not matter."""

from typing import BinaryIO

from xxhash import xxh3_128


def stream_digest(file: BinaryIO) -> str:
    digest = xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()
