"""Finds the name by which sites address this crawler in their rules."""

import re

_OWN_TOKEN = "picspider"
_TOKEN = r"[A-Za-z][\w-]*"
# A crawler that starts as browsers do names itself after `compatible;`.
_PRODUCT = re.compile(rf"compatible; *(?!MSIE)({_TOKEN})|^\s*(?!Mozilla\b)({_TOKEN})")


def product_token(user_agent: str) -> str:
    """Return the token of a User-Agent in lower case (RFC 9309, section 2.2.1)."""
    found = _PRODUCT.search(user_agent)
    return (found[1] or found[2]).lower() if found else _OWN_TOKEN


def names_of(*user_agents: str | None) -> frozenset[str]:
    """Return all the tokens that mean a crawler with these User-Agents."""
    return frozenset({_OWN_TOKEN, *(product_token(agent) for agent in user_agents if agent)})
