"""What a request asks of the browser. Apart from browser/, so that only `html` loads Playwright."""

from typing import NamedTuple


class RenderOptions(NamedTuple):
    """How a page is rendered. A request without these is fetched as usual."""

    fragment: str = ""  # never sent to a site, but pages route by it
    charset: str | None = None
    wait_for: str | None = None
    extra_seconds: float = 0
