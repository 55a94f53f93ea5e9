"""Finds the SKU of a page's product. Where the page leaves doubt there is none."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from picspider.pages.declared import Declarations, texts_of, variants_of
from picspider.pages.regions import Region, Regions

_NUMBER = r"(?:number|num|no|nr|code|id|\#|№)"
_LABEL = re.compile(
    rf"""\W*+(?:(?:product\ |item\ )?sku(?:\s*{_NUMBER})?
    |(?:item|product|article|art|style|stock|part|catalog(?:ue)?|cat)[\s.-]*{_NUMBER}
    |(?:artikel|art|bestell|produkt|vare|tuote)[\s.-]*(?:nummer|numero|nr|code)
    |r[ée]f(?:[ée]rence|erencia|erência)?(?:\ produit)?|code\ (?:article|produit)
    |c[óo]d(?:igo|ice)?(?:\ (?:articolo|prodotto|d[eo]l?\ (?:producto|produto|artículo)))?
    |kod\ produktu|артикул|код\ товара|品番|商品番号|商品コード|货号|商品编号|상품코드
    )(?![^\W\d_])[\s.:：#]*""",
    re.IGNORECASE | re.VERBOSE,
)
_CODE = re.compile(r"[^\W_][\w./+-]{1,39}")
_SPACED_CODE = re.compile(r"(?=.*\d)(?:[A-Z\d][A-Z\d./-]{0,9} ){1,3}[A-Z\d./-]{1,10}")
_NO_SKU = {"n/a", "na", "none", "null", "undefined", "nil", "tbd", "sku", "0", "-", "default"}
_NAMED_SKU = re.compile(r"(?<![a-z])sku(?![a-z])", re.IGNORECASE)
_OF_META = ("product:retailer_item_id", "product:sku", "og:sku", "sku")
_SHORT_TEXTS = (
    "/html/body/descendant::text()[string-length(normalize-space()) > 1][string-length() < 400]"
)
_NOT_SHOWN = ("script", "style", "option", "template", "noscript")
_LONGEST = 100


def sku_of(root: Any, url: str, declared: Declarations, regions: Regions) -> str | None:
    """Return the SKU that a page gives, from the surest kind of evidence that it has."""
    if declared.is_listing or (declared.things and not declared.is_product):
        return None
    # WooCommerce declares the post's number for a product that has no SKU.
    posts = set(re.findall(r"postid-(\d+)", " ".join(root.xpath("/html/body/@class"))))
    variants = [one for thing in declared.things for one in variants_of(thing)]
    chosen = [one for one in variants if "?" in url and _is_at(one, url)]

    def is_own(node: Any) -> bool:
        return not regions.of(node) & (Region.OTHER_SUBJECT | Region.FRAME)

    def marked(attribute: str) -> Iterator[Any]:
        yield from filter(is_own, root.xpath(f"/descendant::*/{attribute}/.."))

    # These are generators, so that a page is searched only until one kind gives an answer.
    kinds: Iterable[Iterable[str]] = (
        (sku for thing in declared.things[:1] for sku in texts_of(thing, "sku")),
        (sku for thing in declared.things for sku in texts_of(thing, "sku")),
        (sku for one in chosen for sku in texts_of(one, "sku")),
        map(_text_of, marked("@itemprop[. = 'sku']")),
        _labelled(root, is_own),
        (sku for thing in declared.things for sku in texts_of(thing, "productGroupID")),
        (sku for one in variants for sku in texts_of(one, "sku")),
        _in_named(marked("@class[contains(., 'sku')]")),
        _in_named(marked("@id[contains(., 'sku')]")),
        map(declared.first, _OF_META),
    )
    for kind in kinds:
        found = {sku for text in kind if (sku := _cleaned(text)) and sku not in posts}
        if len(found) == 1:
            return found.pop()
    return None


def _is_at(variant: dict[str, Any], url: str) -> bool:
    return any(
        "?" in own and url.endswith(own[own.index("?") :]) for own in texts_of(variant, "url")
    )


def _text_of(node: Any) -> str:
    return str(node.get("content") or "".join(node.itertext()))


def _cleaned(text: str) -> str:
    text = " ".join(text.split())
    # A SKU may itself start with a label's letters, as `SKU-1042` and `REF100` do.
    if (label := _LABEL.match(text)) and label[0][-1] in ":： #":
        text = text[label.end() :]
    is_usable = text.lower() not in _NO_SKU and len(text) <= _LONGEST and "{" not in text
    return text if is_usable else ""


def _labelled(root: Any, is_own: Callable[[Any], bool]) -> Iterator[str]:
    """Yield the codes that follow a label, taking those of `SKU` alone if it is among them."""
    texts = root.xpath(_SHORT_TEXTS)
    found: dict[bool, list[str]] = {True: [], False: []}
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        if not _LABEL.match(text) or not (label := _LABEL.match(words := " ".join(text.split()))):
            continue
        if _holder_of(text).tag in _NOT_SHOWN or not is_own(_holder_of(text)):
            continue
        is_sku, rest = bool(_NAMED_SKU.search(label[0])), words[label.end() :]
        if rest and label[0][-1].isalpha():
            continue
        code = (rest or following.strip().lstrip(":# ")).split(" | ")[0].strip()
        is_spaced_out = bool(_SPACED_CODE.fullmatch(code))
        if _is_code(code) or is_spaced_out or (is_sku and code.isupper() and _CODE.fullmatch(code)):
            found[is_sku].append(code)
    yield from found[True] or found[False]


def _in_named(nodes: Iterable[Any]) -> Iterator[str]:
    """Yield the codes in the elements whose class or id says that they hold a SKU."""
    for node in nodes:
        is_named = _NAMED_SKU.search(f"{node.get('class', '')} {node.get('id', '')}")
        if is_named and node.tag not in _NOT_SHOWN and _is_code(code := _cleaned(_text_of(node))):
            yield code


def _is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) and any(map(str.isdigit, text))


def _holder_of(text: Any) -> Any:
    node = text.getparent()
    return node.getparent() if text.is_tail else node
