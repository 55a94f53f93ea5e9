"""Keeps site rules in Redis, and puts them in the form that a claim needs."""

import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from picspider.broker import audit, keys
from picspider.config import Config
from picspider.contract.sites import (
    MAX_RULES,
    MAX_WILDCARD_RULES,
    SiteRule,
    SiteRules,
    closest_first,
    refuse_shared_credentials,
)

_MAX_RULE_BYTES = 64 * 1024


class SiteRuleStore:
    """Reads and changes the fleet's site rules. A change that is over a limit raises ValueError."""

    def __init__(self, redis: Redis) -> None:
        self._redis: Any = redis

    async def all(self) -> dict[str, SiteRule]:
        """Return every rule, by its pattern."""
        return _parsed(await self._redis.hgetall(keys.SITES))

    async def put(self, pattern: str, rule: SiteRule) -> SiteRule:
        """Set a pattern's rule in the place of any that it had, and return the rule."""
        refuse_shared_credentials(pattern, rule.header or ())
        return await self._change(pattern, lambda _: rule)

    async def merge(self, pattern: str, changes: SiteRule) -> SiteRule:
        """Set the fields of a rule that `changes` was given, and remove those given as None."""
        refuse_shared_credentials(pattern, changes.header or ())
        given = changes.model_dump(exclude_unset=True)
        return await self._change(pattern, lambda rule: rule.model_copy(update=given))

    async def edit(self, pattern: str, changes: SiteRule, removed_headers: list[str]) -> SiteRule:
        """Do as `merge` does, but add the headers of `changes` to those that are not removed."""
        refuse_shared_credentials(pattern, added := changes.header or {})
        given = changes.model_dump(exclude_unset=True)
        gone = {name.lower() for name in (*removed_headers, *added)}

        def edited(rule: SiteRule) -> SiteRule:
            kept = {n: text for n, text in (rule.header or {}).items() if n.lower() not in gone}
            return rule.model_copy(update=given | {"header": kept | added or None})

        return await self._change(pattern, edited)

    async def remove(self, pattern: str) -> bool:
        """Delete a pattern's rule, and return whether it had one."""
        async with self._redis.pipeline() as transaction:
            transaction.hdel(keys.SITES, pattern).set(keys.SITES_VERSION, uuid.uuid4().hex)
            was_there = bool((await transaction.execute())[0])
        if was_there:
            await audit.note(self._redis, "remove", f"site {pattern}")
        return was_there

    async def _change(self, pattern: str, change: Callable[[SiteRule], SiteRule]) -> SiteRule:
        async def attempt(transaction: Pipeline) -> SiteRule:
            rules = await SiteRuleStore(transaction).all()
            rule = rules[pattern] = change(rules.get(pattern, SiteRule()))
            text = rule.model_dump_json(exclude_none=True)
            if len(text) > _MAX_RULE_BYTES:
                raise ValueError("A rule's headers are at most 64 KiB")
            if len(rules) > MAX_RULES or sum("*" in one for one in rules) > MAX_WILDCARD_RULES:
                raise ValueError(
                    f"There may be {MAX_RULES:,} rules, {MAX_WILDCARD_RULES} of them with a `*`"
                )
            transaction.multi()  # type: ignore[no-untyped-call]
            transaction.hset(keys.SITES, pattern, text)
            transaction.set(keys.SITES_VERSION, uuid.uuid4().hex)
            return rule

        rule: SiteRule = await self._redis.transaction(
            attempt, keys.SITES, value_from_callable=True
        )
        shown = {name: value for name, value in rule.shown(pattern).items() if name != "pattern"}
        await audit.note(self._redis, "set", f"site {pattern}", shown)
        return rule


class RulesInForce(NamedTuple):
    """Holds one version of the site rules for a worker."""

    version: str
    rules: SiteRules
    limits: dict[str, Any] | None  # lua/shared/site_limits.lua's `args.sites`
    limits_concurrency: bool

    @classmethod
    def of(cls, config: Config, version: str, rules: Mapping[str, SiteRule]) -> Self:
        """Return the rules of one version, together with the limits that the settings add."""
        has_slots = any(rule.concurrency for rule in rules.values())
        return cls(version, SiteRules(rules), _limits(config, rules), has_slots)

    @classmethod
    async def read(cls, redis: Redis, config: Config) -> Self:
        """Return the rules that Redis has now."""
        async with redis.pipeline() as transaction:
            transaction.get(keys.SITES_VERSION)
            transaction.hgetall(keys.SITES)
            version, texts = await transaction.execute()
        return cls.of(config, (version or b"").decode(), _parsed(texts))


def _parsed(texts: Mapping[bytes, bytes]) -> dict[str, SiteRule]:
    return {name.decode(): SiteRule.model_validate_json(texts[name]) for name in sorted(texts)}


def _limits(config: Config, rules: Mapping[str, SiteRule]) -> dict[str, Any] | None:
    named = [_limit(name, rules[name]) for name in closest_first(rules) if name != "*"]
    settings = [
        _limit(name, SiteRule.model_construct(rate=rate)) for name, rate in config.host_rates
    ]
    if config.host_delay:
        settings.append(_limit("*", SiteRule.model_construct(rate=1 / config.host_delay)))
    if "*" in rules:  # It must not lift the rate that a setting gives a host by name.
        first_for_all = next((at for at, one in enumerate(settings) if "name" not in one), None)
        settings.insert(
            len(settings) if first_for_all is None else first_for_all, _limit("*", rules["*"])
        )
    exact = {one["name"]: one for one in named if "*" not in one["name"]}
    patterns = [one for one in named if "*" in one["name"]] + settings
    return {"exact": exact, "patterns": patterns} if exact or patterns else None


def _limit(name: str, rule: SiteRule) -> dict[str, Any]:
    """Return a site rule's limits as the scripts take them."""
    # The hosts of a rule with a `name` share one allowance. Those of `*` have one each.
    pattern = re.sub(r"[^\w*]", r"%\g<0>", name).replace("*", ".*")
    limit = {
        "name": None if name == "*" else name,
        "pattern": f"^{pattern}$",
        "interval": rule.rate and 1000 / rule.rate,
        "concurrency": rule.concurrency,
        "paused": rule.paused,
    }
    return {field: value for field, value in limit.items() if value is not None}
