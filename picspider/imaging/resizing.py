"""Resizes with Lanczos: by cykooz.resizer where it has wheels, and otherwise by Pillow."""

from importlib.util import find_spec

from PIL import Image

Box = tuple[float, float, float, float]  # left, top, width, height


def with_cykooz(image: Image.Image, size: tuple[int, int], box: Box) -> Image.Image:
    """Resize a part of a picture with SIMD instructions, several times faster than Pillow."""
    import cykooz_resizer as cykooz

    lanczos = cykooz.ResizeAlg.convolution(cykooz.FilterType.lanczos3)
    result = Image.new(image.mode, size, None)
    options = cykooz.ResizeOptions(lanczos, crop_box=cykooz.CropBox(*box))
    cykooz.Resizer().resize_pil(image, result, options)
    return result


def with_pillow(image: Image.Image, size: tuple[int, int], box: Box) -> Image.Image:
    """Resize a part of a picture, on any platform."""
    left, top, width, height = box
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, left + width, top + height))


resize = with_cykooz if find_spec("cykooz_resizer") else with_pillow
