"""Has Daft turn list.txt into Parquet files of 256-pixel JPEGs, squashed and not padded."""

import sys
from pathlib import Path

import daft
from daft.functions import decode_image, download, encode_image, resize

rows = daft.from_pydict({"url": Path("list.txt").read_text().split()})
fetched = download(rows["url"], max_connections=int(sys.argv[1]), on_error="null")
picture = encode_image(resize(decode_image(fetched, on_error="null", mode="RGB"), 256, 256), "JPEG")
rows.into_batches(int(sys.argv[2])).with_column("image", picture).write_parquet("dataset")
