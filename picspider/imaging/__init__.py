"""Pictures as pixels: recognising, decoding, filtering and resizing them."""
