"""Runs decord as a separate process, because it can hang or crash. Arguments: FILE FOLDER COUNT [INDEX]..."""

import json
import sys
from pathlib import Path

import decord
import numpy as np
from PIL import Image


def main(file: str, folder: str, count: str, *requested_indices: str) -> None:
    """Write each frame to FOLDER/INDEX.png, and print the indices and their times as JSON."""
    video = decord.VideoReader(file)
    indices = (
        list(map(int, requested_indices))
        or np.unique(np.linspace(0, len(video) - 1, int(count), dtype=int)).tolist()
    )
    for index in indices:
        Image.fromarray(video[index].asnumpy()).save(Path(folder, f"{index}.png"), compress_level=1)
    first, *starts = video.get_frame_timestamp([0, *indices])[:, 0].tolist()
    print(json.dumps([[index, start - first] for index, start in zip(indices, starts, strict=True)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
