"""Reads the images of a IIIF manifest, and the members of a collection, in versions 2 and 3."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import ijson

from picspider.lists.addresses import FurtherList, resolved
from picspider.lists.json_rows import broken, parsed
from picspider.lists.rows import ListError
from picspider.pages.linked_data import listed

SIGN = re.compile(
    r'\s*\{.*?(?:"@context"\s*:[^{}]{0,500}?iiif\.io\\?/api\\?/presentation'
    r'|"@type"\s*:\s*"sc:(?:Manifest|Collection|Canvas)"|"type"\s*:\s*"Canvas")',
    re.DOTALL,
)

_DEEPEST = 100
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_MEMBERS = ("collections", "manifests", "members")
_IMAGE_REQUEST = re.compile(r"/full/[^/]+/0/(?:default|native|color)\.\w+$")


def iiif_items(chunks: Iterable[str], url: str) -> Iterator[dict[str, Any] | FurtherList]:
    """Yield the cells of each painted image, and each member that is a list of its own."""
    # A copy is read several times, since the label may come after the canvases.
    with tempfile.TemporaryFile() as copy:

        def values(path: str) -> Iterator[Any]:
            copy.seek(0)
            return parsed(
                iter(partial(copy.read, 64 * 1024), b""), partial(ijson.items_coro, prefix=path)
            )

        keys = _copy_and_check(chunks, copy)
        own: dict[str, Any] = {
            key: next(values(key), None) for key in ("id", "@id", "label") if key in keys
        }
        about = {"manifest": _id_of(own) or url, "title": _text_of(own.get("label"))}
        paths = [f"{key}.item" for key in (*_MEMBERS, "items") if key in keys]
        paths += ["sequences.item.canvases.item"] * ("sequences" in keys)
        position, seen = 0, set[str]()
        for item in (one for path in paths for one in values(path) if isinstance(one, dict)):
            if _type_of(item) in ("manifest", "collection") or not (
                {"items", "images"} & item.keys()
            ):
                if _type_of(item) != "canvas" and _id_of(item):
                    yield FurtherList("manifest", resolved(_id_of(item), url))
                continue
            # Further sequences have the same canvases in another order.
            for image, *fallbacks in map(_addresses_of, _painted_on(item)):
                if image and (name := f"{_id_of(item)} {image}") not in seen:
                    seen.add(name)
                    position += 1
                    yield (
                        {"url": resolved(image, url), "label": _text_of(item.get("label"))}
                        | about
                        | {
                            "position": position,
                            "fallback_urls": [resolved(one, url) for one in fallbacks],
                        }
                    )


def _copy_and_check(chunks: Iterable[str], copy: Any) -> set[str]:
    """Write a document to a file, and return the keys at its top."""

    def copied() -> Iterator[bytes]:
        for chunk in chunks:
            copy.write(data := chunk.removeprefix("\ufeff").encode())
            yield data

    depth, keys = 0, set()
    try:
        for kind, value in parsed(copied(), ijson.basic_parse_coro):
            if (depth := depth + _NESTING.get(kind, 0)) > _DEEPEST:
                raise ListError(f"Its JSON is nested over {_DEEPEST} deep.")
            if depth == 1 and kind == "map_key":
                keys.add(value)
    except ijson.JSONError as error:
        raise broken("", error) from None
    return keys


def _painted_on(canvas: dict[str, Any]) -> Iterator[dict[str, Any]]:
    pages = _objects(canvas.get("items"))
    annotations = [
        *_objects(canvas.get("images")),
        *(a for p in pages for a in _objects(p.get("items"))),
    ]
    for annotation in annotations:
        if "painting" in str(annotation.get("motivation") or "painting"):
            for body in _objects(annotation.get("body") or annotation.get("resource")):
                yield from _images_in(body)


def _images_in(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    kind = _type_of(body)
    if kind == "choice":  # Such as the same page in other light. Each is an image of its own.
        inner = [body.get("default"), *listed(body.get("item")), *listed(body.get("items"))]
    elif kind == "specificresource":
        source = body.get("source") or body.get("full")
        inner = [{"id": source} if isinstance(source, str) else source]
    else:
        is_image = kind in ("image", "stillimage", "") or "image/" in str(body.get("format"))
        yield from [body] * is_image
        return
    for one in _objects(inner):
        yield from _images_in(one)


def _addresses_of(image: dict[str, Any]) -> list[str]:
    """Return the addresses to try for an image, from its service's largest down to its own."""
    own = _id_of(image).partition("#")[0]
    for service in _objects(image.get("service")):
        described = " ".join(
            str(service.get(key, "")) for key in ("@context", "type", "@type", "profile")
        )
        base = _id_of(service).removesuffix("/info.json").rstrip("/")
        if not base or "auth" in described.lower().split("image")[0]:
            continue
        if re.search(r"ImageService3|image/3", described):
            requests = ["max/0/default"]
        elif re.search(r"ImageService1|image/1|image-api", described):
            requests = ["full/0/native", "full/0/default"]
        elif re.search(r"ImageService|image/2|level\d", described) or own.startswith(base):
            requests = ["full/0/default", "max/0/default"]
        else:
            continue
        largest = [f"{base}/full/{request}.jpg" for request in requests]
        # A static service may have its largest size only under the address that the image gives.
        return list(dict.fromkeys(filter(None, [*largest, own])))
    if request := _IMAGE_REQUEST.search(own):
        base = own[: request.start()]
        if not re.match(r"/full/(?:max|full)/", request[0]):
            return [f"{base}/full/max/0/default.jpg", f"{base}/full/full/0/default.jpg", own]
    return [own]


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in listed(value) if isinstance(one, dict)]


def _id_of(resource: dict[str, Any]) -> str:
    given = resource.get("id") or resource.get("@id")
    return given.strip() if isinstance(given, str) else ""


def _type_of(resource: dict[str, Any]) -> str:
    return str(resource.get("type") or resource.get("@type") or "").rpartition(":")[2].lower()


def _text_of(label: Any) -> str:
    """Return a label in English, or else in its first language."""
    if isinstance(label, dict):
        return _text_of(label.get("@value") or label.get("en") or next(iter(label.values()), ""))
    if isinstance(label, list):
        english = [one for one in _objects(label) if one.get("@language") == "en"]
        return _text_of(next(iter(english or label), ""))
    return "" if label is None else str(label).strip()
