"""Hosts that send stand-ins for missing pictures, and innocent ones that look the same.

Each kind is given its site. It sets the site's behaviour, and returns the paths of its real
pictures and those that bring a stand-in.
"""

import hashlib
import itertools
import re
from functools import cache
from urllib.parse import urlsplit

from tests.support.pictures import jpeg, png
from tests.support.site import redirect, reply

GUILTY, INNOCENT, UNCAUGHT = {}, {}, {}
STAND_IN = png(161, 81, seed="removed")
NOT_FOUND = reply(status=404)


def kind(group):
    return lambda make: group.setdefault(make.__name__, make)


@cache
def photo(name, width=64, height=48):
    return jpeg(width, height, seed=str(name))


def paths(template, numbers):
    return [template.format(number, hex=_hex(number)) for number in numbers]


def _hex(number):
    return hashlib.md5(str(number).encode()).hexdigest()


def host(site, template, otherwise, real=range(100, 104), dead=range(200, 206)):
    """Serve a photograph at each real address, and something else at all others."""
    real = paths(template, real)
    site.default = lambda h: h.answer(photo(h.path)) if h.path in real else otherwise(h)
    return real, paths(template, dead)


def under(folder, behaviour):
    return lambda handler: (behaviour if handler.path.startswith(folder) else NOT_FOUND)(handler)


def number_in(handler, pattern):
    return int(found[1]) if (found := re.search(pattern, handler.path)) else None


@kind(GUILTY)
def answers_200(site):
    return host(site, "/photos/{}.jpg", reply(STAND_IN))


@kind(GUILTY)
def answers_200_with_one_real_picture(site):
    return host(site, "/{}.jpg", reply(STAND_IN), real=[7])


@kind(GUILTY)
def answers_200_only_under_its_folder(site):
    return host(site, "/media/images/{}.jpg", under("/media/images/", reply(STAND_IN)))


@kind(GUILTY)
def answers_200_from_a_script(site):
    return host(site, "/show.php?id={}", under("/show.php?", reply(STAND_IN)))


@kind(GUILTY)
def answers_200_only_to_well_formed_hashes(site):
    def behave(handler):
        (reply(STAND_IN) if re.fullmatch(r"/[0-9a-f]{32}\.jpg", handler.path) else NOT_FOUND)(
            handler
        )

    return host(site, "/{hex}.jpg", behave)


@kind(GUILTY)
def answers_200_only_on_a_route_with_digits_and_a_fixed_name(site):
    def behave(handler):
        is_routed = re.fullmatch(r"/v1/w500/\d+/main\.jpg\?view=front", handler.path)
        (reply(STAND_IN) if is_routed else NOT_FOUND)(handler)

    return host(site, "/v1/w500/{}/main.jpg?view=front", behave)


@kind(GUILTY)
def redirects_to_removed(site):
    site.serve("/removed.png", STAND_IN)
    return host(site, "/{}.jpg", redirect("/removed.png"))


@kind(GUILTY)
def redirects_to_a_name_that_says_nothing(site):
    site.serve("/static/a7f3.png", STAND_IN)
    return host(site, "/i/{}.jpg", redirect("/static/a7f3.png", 301), real=[])


@kind(GUILTY)
def redirects_only_what_it_once_had(site):
    site.serve("/images/photo_unavailable_large.png", STAND_IN)
    real, dead = host(site, "/65535/{}_{hex}_z.jpg", NOT_FOUND)
    for path in dead:
        site.serve(path, redirect("/images/photo_unavailable_large.png"))
    return real, dead


@kind(GUILTY)
def redirects_its_only_row(site):
    site.serve("/no-image.png", STAND_IN)
    return host(site, "/p/{}.jpg", redirect("/no-image.png"), real=[], dead=[1])


@kind(GUILTY)
def redirects_twice_with_the_address_in_the_query(site):
    site.serve("/s.png", STAND_IN)
    site.serve("/lost", lambda h: redirect(f"/s.png?{urlsplit(h.path).query}")(h))
    return host(site, "/{}.jpg", lambda h: redirect(f"/lost?from={h.path}")(h))


@kind(GUILTY)
def varies_it_by_extension(site):
    def behave(handler):
        handler.answer(STAND_IN if handler.path.endswith(".png") else photo("gone", 80, 80))

    real, dead = host(site, "/{}.jpg", behave)
    return real, dead + paths("/{}.png", range(300, 304))


@kind(GUILTY)
def varies_it_by_a_size_in_the_path(site):
    def behave(handler):
        side = number_in(handler, r"/(\d{2,3})x\d+/") or 10
        handler.answer(photo("gone", side, side))

    real, dead = host(site, "/img/90x90/{}.jpg", behave)
    return real, dead + paths("/img/120x120/{}.jpg", range(300, 304))


@kind(GUILTY)
def varies_it_by_a_bare_width(site):
    def behave(handler):
        handler.answer(photo("gone", number_in(handler, r"^/(\d{2,3})/") or 10, 30))

    real, dead = host(site, "/64/{}.jpg", behave)
    return real, dead + paths("/128/{}.jpg", range(300, 304))


@kind(GUILTY)
def varies_it_by_a_size_in_the_query(site):
    def behave(handler):
        handler.answer(photo("gone", number_in(handler, r"w=(\d{2,3})$") or 10, 30))

    real, dead = host(site, "/{}.jpg?w=70", behave)
    return real, dead + paths("/{}.jpg?w=140", range(300, 304))


@kind(GUILTY)
def varies_it_by_a_letter(site):
    real, dead = host(site, "/{}_m.jpg", lambda h: h.answer(photo(h.path[-5], 75, 75)))
    return real, dead + paths("/{}_b.jpg", range(300, 304))


@kind(GUILTY)
def forbids_hotlinks_by_a_redirect(site):
    site.serve("/static/stop.png", STAND_IN)
    return host(site, "/gallery/{}.jpg", redirect("/static/stop.png"), real=[])


@kind(GUILTY)
def forbids_hotlinks_but_to_its_thumbnails(site):
    real, _ = host(site, "/thumbs/t{}.jpg", reply(STAND_IN))
    return real, paths("/gallery/{}.jpg", range(5))


@kind(UNCAUGHT)
def forbids_all_hotlinks_with_a_200(site):
    return host(site, "/gallery/{}.jpg", reply(STAND_IN), real=[])


@kind(UNCAUGHT)
def answers_200_only_for_what_it_once_had(site):
    real, dead = host(site, "/{}.jpg", NOT_FOUND)
    for path in dead:
        site.serve(path, STAND_IN)
    return real, dead


@kind(UNCAUGHT)
def draws_the_address_into_its_stand_in(site):
    return host(site, "/{}.jpg", lambda h: h.answer(png(161, 81, seed=h.path)))


@kind(UNCAUGHT)
def answers_200_for_only_two_rows(site):
    return host(site, "/{}.jpg", reply(STAND_IN), dead=[200, 201])


def aliases(site, template, numbers=range(6), picture=None):
    for path in (same := paths(template, numbers)):
        site.serve(path, picture or photo("many"))
    return same


@kind(INNOCENT)
def has_one_photograph_under_many_names(site):
    real, _ = host(site, "/{}.jpg", NOT_FOUND)
    return real + aliases(site, "/sku-{}.jpg"), []


@kind(INNOCENT)
def has_those_and_a_stand_in_too(site):
    real, dead = host(site, "/{}.jpg", reply(STAND_IN))
    return real + aliases(site, "/{}.jpg", range(400, 406)), dead


@kind(INNOCENT)
def redirects_many_names_to_one_photograph(site):
    site.default = NOT_FOUND
    site.serve("/files/shoe.jpg", photo("shoe"))
    return aliases(site, "/sku/{}.jpg", picture=redirect("/files/shoe.jpg")), []


@kind(INNOCENT)
def redirects_to_a_photograph_of_something_removed(site):
    site.default = NOT_FOUND
    site.serve("/kitchen-wall-removed.jpg", photo("kitchen"))
    return aliases(site, "/post/{}", picture=redirect("/kitchen-wall-removed.jpg")), []


@kind(INNOCENT)
def ignores_the_files_name(site):
    def behave(handler):
        number = number_in(handler, r"^/photo/(\d+)/")
        handler.answer(photo(number)) if number in (1, 2, 48, 64) else NOT_FOUND(handler)

    site.default = behave
    return [
        f"/photo/{n}/{slug}.jpg" for n in (1, 2, 48, 64) for slug in ("red", "shoe", "sale")
    ], []


@kind(INNOCENT)
def ignores_the_name_and_has_a_stand_in(site):
    site.default = lambda h: h.answer(
        photo(word) if (word := h.path.split("/")[1]) in ("shoe", "hat", "bag") else STAND_IN
    )
    return [f"/{word}/{n}.jpg" for word in ("shoe", "hat", "bag") for n in range(100, 104)], []


@kind(INNOCENT)
def ignores_the_query(site):
    real = ["/a.jpg", "/b.jpg"]
    site.default = lambda h: (
        h.answer(photo(path)) if (path := urlsplit(h.path).path) in real else NOT_FOUND(h)
    )
    return [f"{path}?v={n}" for path in real for n in range(5)], []


@kind(INNOCENT)
def ignores_the_path(site):
    site.default = lambda h: h.answer(photo(urlsplit(h.path).query))
    return [f"/{name}.jpg?id={n}" for n in (1, 2) for name in ("red", "shoe", "sale", "new")], []


@kind(INNOCENT)
def does_not_enlarge(site):
    def behave(handler):
        width = min(number_in(handler, r"/(\d+)\.jpg") or 0, 300)
        is_there = handler.path.startswith("/shoe/") and width
        handler.answer(photo("shoe", width, 40)) if is_there else NOT_FOUND(handler)

    site.default = behave
    return paths("/shoe/{}.jpg", (100, 200, 250, 1000, 2000, 3000)), []


@kind(INNOCENT)
def has_one_photograph_in_many_sizes(site):
    site.default = lambda h: h.answer(photo("one", min(number_in(h, r"w=(\d+)") or 0, 300), 40))
    return paths("/hero.jpg?w={}", (100, 200, 1000, 2000, 3000)), []


@kind(INNOCENT)
def redirects_to_a_cdn(site):
    site.default = lambda h: (
        h.answer(photo(number_in(h, r"(\d+)") % 1000 // 4))
        if h.path.startswith("/cdn/")
        else redirect(f"/cdn{h.path}")(h)
    )
    return paths("/{}.jpg", range(12)), []


@kind(INNOCENT)
def redirects_to_a_cdn_with_one_picture(site):
    site.default = lambda h: (
        h.answer(photo("one")) if h.path.startswith("/cdn/") else redirect(f"/cdn{h.path}")(h)
    )
    return paths("/{}.jpg", range(6)), []


@kind(INNOCENT)
def has_only_ever_sent_one_picture(site):
    site.default = reply(photo("one"))
    return paths("/{}.jpg", range(6)), []


@kind(INNOCENT)
def picks_from_a_few_photographs(site):
    site.default = lambda h: h.answer(photo(int(_hex(h.path), 16) % 12))
    return paths("/seed/{}.jpg", range(40)), []


@kind(INNOCENT)
def takes_turns_with_two_photographs(site):
    turns = itertools.count()
    site.default = lambda h: h.answer(photo(next(turns) % 2))
    return paths("/{}.jpg", range(10)), []


@kind(INNOCENT)
def redirects_strays_to_a_photograph_that_is_listed(site):
    site.serve("/hero.jpg", photo("hero"))
    real, dead = host(site, "/{}.jpg", redirect("/hero.jpg"))
    return [*real, "/hero.jpg"], dead


@kind(INNOCENT)
def answers_strays_with_its_home_page(site):
    real, _ = host(site, "/{}.jpg", reply("<h1>Welcome</h1>"))
    return real + aliases(site, "/logo-{}.jpg"), []


@kind(INNOCENT)
def is_in_trouble_for_strays(site):
    real, _ = host(site, "/{}.jpg", reply(status=503))
    return real + aliases(site, "/sku-{}.jpg"), []


@kind(INNOCENT)
def has_a_photograph_that_is_called_missing(site):
    site.default = lambda h: (
        redirect("/cdn/missing.jpg")(h) if "missing" in h.path else NOT_FOUND(h)
    )
    site.serve("/cdn/missing.jpg", photo("poster"))
    return paths("/{}/missing.jpg", range(4)), []


@kind(INNOCENT)
def answers_strays_with_a_stand_in_of_status_404(site):
    real, _ = host(site, "/{}.jpg", reply(photo("many"), status=404))
    return real + aliases(site, "/sku-{}.jpg"), []


@kind(INNOCENT)
def shows_one_logo_for_a_whole_folder(site):
    real, _ = host(site, "/items/{}.jpg", under("/brand/acme/", reply(photo("acme"))))
    return real + paths("/brand/acme/{}.jpg", range(500, 505)), []


@kind(INNOCENT)
def has_one_photograph_under_any_name_in_two_sizes_and_formats(site):
    site.default = lambda h: h.answer(photo((h.path.partition(".")[2]), 300, 40))
    return [
        *paths("/{}.jpg?w=300", ("red", "blue", "green")),
        "/pink.jpg?w=150",
        "/a.webp?w=300",
    ], []


@kind(INNOCENT)
def redirects_to_files_that_happen_to_have_such_names(site):
    names = ("403", "404", "missing", "found")
    site.default = NOT_FOUND
    for number, name in enumerate(names):
        site.serve(f"/files/{name}.jpg", photo(name))
        aliases(site, f"/photos/{number}/{{}}", ("view", "get"), redirect(f"/files/{name}.jpg"))
    return [f"/photos/{number}/{verb}" for number in range(4) for verb in ("view", "get")], []


@kind(INNOCENT)
def gives_the_original_for_unknown_crops(site):
    def behave(handler):
        crop = handler.path.partition("=")[2]
        is_there = handler.path.startswith("/shoe.jpg?")
        handler.answer(photo(crop * (len(crop) == 1))) if is_there else NOT_FOUND(handler)

    site.default = behave
    return paths("/shoe.jpg?crop={}", ("1", "2", "3", "4", "none", "off", "whole")), []
