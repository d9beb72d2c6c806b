"""The least that a load could take: the time just to read its input and to compress its output, on all cores."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zstandard

FRAME_START = b"\x28\xb5\x2f\xfd"
BLOCK_BYTES = 1 << 20


def pages(files: list[str]) -> list[bytes]:
    """The uncompressed pages of Parquet files, each of which is one zstd frame."""
    found = []
    for file in files:
        stored = Path(file).read_bytes()
        start = stored.find(FRAME_START)
        while start >= 0:
            frame = zstandard.ZstdDecompressor().decompressobj()
            found.append(frame.decompress(stored[start:]))
            start = stored.find(FRAME_START, len(stored) - len(frame.unused_data))
    return found


def seconds(src: Path, output: list[bytes]) -> float:
    cores = len(os.sched_getaffinity(0))

    def share(core: int) -> None:
        block, compressor = bytearray(BLOCK_BYTES), zstandard.ZstdCompressor(level=1)
        with src.open("rb", buffering=0) as file:
            for offset in range(core * BLOCK_BYTES, src.stat().st_size, cores * BLOCK_BYTES):
                os.preadv(file.fileno(), [block], offset)
        for page in output[core::cores]:
            compressor.compress(page)

    start = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(share, range(cores)))
    return time.perf_counter() - start
