"""Makes each write under both caches, and has the database say which pages it changed."""

import json
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from string import Formatter

from cacheops import invalidate_all
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection, reset_queries
from django.test.utils import CaptureQueriesContext, override_settings
from django_redis import get_redis_connection

from . import writes
from .pages import PAGES, PER_PAGE

ROUNDS = 5
PATIENCE = 30

Page = Callable[[], object]
without_cacheops = override_settings(CACHEOPS_ENABLED=False)


def rule(template: str) -> object:
    """Shows a page for values that stand out, and puts placeholders for them in the logged SQL."""
    names = [name for _, name, _, _ in Formatter().parse(template) if name]
    values = {name: 900_000 + i for i, name in enumerate(names)}
    with without_cacheops, CaptureQueriesContext(connection) as log:
        PAGES[template](**values)
    statements = [query["sql"] for query in log]
    for name, value in values.items():
        statements = [sql.replace(str(value), "{" + name + "}") for sql in statements]
    return {"database": "bookshop", "keys": [cache.make_key(template)], "query": statements}


def create() -> object:
    """Creates the site's tables and rows, and returns its rules."""
    call_command("migrate", run_syncdb=True, verbosity=0)
    writes.populate()
    return [rule(template) for template in PAGES]


def visited_pages() -> dict[str, Page]:
    counts = {"book": writes.BOOKS, "tag": writes.TAGS, "page": 1}
    pages: dict[str, Page] = {}
    for template, show in PAGES.items():
        for id in range(1, 1 + counts.get(template.partition(":")[0], writes.AUTHORS)):
            for skip in 0, PER_PAGE:
                values = {k: v for k, v in [("id", id), ("skip", skip)] if f"{{{k}}}" in template}
                pages[template.format(**values)] = partial(show, **values)
    return pages


def await_daemon(since: float) -> None:
    """Waits until the daemon's mark says that it has dealt with every change before that time."""
    while time.time() < since + PATIENCE:
        for mark in map(json.loads, get_redis_connection().hvals("cachecanal:mark:{0}:default")):
            if mark["fresh_as_of"] > since * 1000 and not mark.get("behind"):
                return
        time.sleep(0.01)
    raise TimeoutError("the daemon's mark is behind")


def from_database(pages: dict[str, Page]) -> dict[str, object]:
    with without_cacheops:
        return {key: show() for key, show in pages.items()}


def visit(pages: dict[str, Page]) -> dict[str, tuple[object, bool]]:
    """Returns what each page shows, and whether it asked the database."""
    seen = {}
    for key, show in pages.items():
        reset_queries()
        with CaptureQueriesContext(connection) as log:
            shown = show()
        seen[key] = shown, len(log) > 0
    return seen


def run() -> object:
    """Returns the counts for each way of writing."""
    pages = visited_pages()
    plain: dict[str, Page] = {
        key: partial(cache.get_or_set, key, without_cacheops(show), None)
        for key, show in pages.items()
    }
    totals = {"ORM": Counter[str](), "raw SQL": Counter[str]()}

    def refill() -> None:
        invalidate_all()
        visit(pages)

    await_daemon(time.time())
    refill()
    visit(plain)
    right = from_database(pages)
    for n in range(ROUNDS):
        for way, steps in ("ORM", writes.through_the_orm(n)), ("raw SQL", writes.in_raw_sql(n)):
            for _ in steps:
                written, before, right = time.time(), right, from_database(pages)
                changed = {key for key in pages if right[key] != before[key]}
                counts = totals[way]
                counts.update(writes=1, pages=len(pages), changed=len(changed))
                for name, site in ("cacheops", pages), ("cachecanal", plain):
                    if site is plain:
                        await_daemon(written)
                    seen = visit(site)
                    stale = [key for key in pages if seen[key][0] != right[key]]
                    counts[f"{name} stale"] += len(stale)
                    counts[f"{name} needless"] += sum(seen[k][1] for k in pages.keys() - changed)
                    # What is stale must count against this write only.
                    if site is plain:
                        cache.set_many({key: right[key] for key in stale}, None)
                    elif stale or way == "raw SQL":
                        refill()
    return totals
