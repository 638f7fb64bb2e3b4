"""What a reply says about its own completeness.

Fields around the records, and headers, are known by the form of their names and values. Names are
compared in lower case with no punctuation or namespace, so `@odata.nextLink` is `nextlink`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from ketl.json_path import find
from ketl.sources.records import exact, from_json, is_fraction
from ketl.sources.rest.reply import Reply
from ketl.sources.urls import decoded, parameters

_THINGS = (
    "(result|record|item|element|entry|entries|row|hit|match|matches|object|feature|doc|document"
    "|resource|data)s?"
)
_ROLES = {
    "total": rf"total(count|size|num|number|found|matched|available)|total(num|number)?(of)?"
    rf"{_THINGS}(count|available)?|{_THINGS}total|(num|number|count|{_THINGS})(found|matched)"
    r"|(count|grand|overall)total|fullcount|nbhits",
    "filtered": rf"(total|{_THINGS})filtered|filtered(count|total)",
    "sum": r"total",
    # Either of all records or of the page's.
    "count": rf"({_THINGS})?count|(num|number|nb|n)(of)?{_THINGS}|found|hits|matches",
    "pages": r"(total|num|number|nb)?(of)?pages|(total)?pages?(count|total)|(last|max|total)page",
    "more": rf"(has|is|are)?(more|next)(pages?|{_THINGS})?(available|exists)?"
    rf"|(is|{_THINGS})?(truncated|partial|incomplete)({_THINGS})?"
    r"|exceeded\w*limit|\w*limitexceeded",
    "left": rf"{_THINGS}(remaining|left)|remaining{_THINGS}(count)?",
    "done": r"(is)?(done|last|lastpage|complete|finished)|endof(stream|results|list)",
    "next": rf"next(page|{_THINGS})?(cursor|link|url|uri|href|path|token|offset|number|num|marker"
    r"|key|id|start|startindex|cursormark|params|continuationtoken)?"
    r"|continu(e|ation)(token)?|(resumption|skip)token|lastevaluatedkey",
    # Often there on the last page too.
    "cursor": r"(end|after|page|paging|pagination)?(cursor|token)|after|bookmark|marker|scrollid",
    "page": r"(current)?page(number|num|no|index)?",
    "offset": r"(result)?offset|skip|start(at|index|row|position)?|from",
    "limit": rf"(page)?limit|({_THINGS})?perpage|pagesize|max{_THINGS}|rows|top|take",
}
# In a request these are about paging, but in a reply as often about the data: "from": "EUR".
_EVERYDAY = {"from", "start", "last", "rows", "top"}
_ALLOWANCE = re.compile(r"ratelimit|quota|usage|credit")
_METADATA = re.compile(r"meta|pag(e|ing|ination)|info$|links|cursor|header|^(result|response)s?$")
_AMOUNT = re.compile(r"amount|total|price|sum|cost|value|quantity|qty|count", re.IGNORECASE)
_QUOTA = re.compile(r"rate|quota|credit|request|call|retry|time|cache", re.IGNORECASE)
_URL = re.compile(r"https?://|\.{0,2}/[\w.~%$-]+([/?]|$)|[\w./-]*\?[^=]+=", re.IGNORECASE)
_RANGE = re.compile(r"(?!bytes)(\w+[ =])?\d+-\d+/(\d+|\*)")
_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "0"), False)
_DEEPEST = 3


class Field(NamedTuple):
    # A dotted path, or the name of a header.
    path: str
    value: Any
    in_header: bool = False


@dataclass
class Signs:
    # The length of the list that the counts are about, if there is one.
    listed: int | None = None
    total: Field | None = None
    # Whether `total` is named as one, and so is not the count of this page.
    total_is_sure: bool = False
    pages: Field | None = None
    # A flag that says that there is more, and whether one says that there is not.
    more: Field | None = None
    done: bool = False
    link: Field | None = None
    # The link to the last page, which may be this one.
    last: Field | None = None
    # What to ask for next, where that is no URL.
    token: Field | None = None
    # The same, under a name that does not promise another page.
    cursor: Field | None = None
    # There is a place for the next link or token, and it is empty.
    no_next: bool = False
    # What the reply repeats of the request.
    page: Field | None = None
    offset: Field | None = None
    limit: Field | None = None


def read_signs(reply: Reply, path: str, *, first: bool) -> Signs:
    """`path` leads to the records. A total is looked at closely only on the `first` page."""
    records = find(reply.json, path)
    signs = Signs(len(records) if isinstance(records, list) else None)
    counts: dict[str, list[Field]] = {"filtered": [], "total": [], "sum": [], "count": []}
    for role, field in (*_header_fields(reply), *_body_fields(reply.json, path)):
        if role not in counts:
            _note(signs, role, field)
        elif (number := count_in(field.value)) is not None:
            counts[role].append(field._replace(value=number))
    if link := reply.link("next"):
        signs.link = Field("Link", link, True)
    if link := reply.link("last"):
        signs.last = Field("Link", link, True)
    if first and signs.last and not (signs.link or signs.token or signs.more or signs.done):
        signs.more = signs.last if _lies_ahead(signs.last.value, reply) else None
    if signs.listed is None:
        signs.pages = None
        return signs
    if first and not (signs.page or signs.offset or signs.limit):
        counts["sum"] = [field for field in counts["sum"] if not _adds_up(records, field.value)]
    if role := next((role for role, fields in counts.items() if fields), ""):
        signs.total = max(counts[role], key=lambda field: field.value)
        signs.total_is_sure = role != "count"
    if reply.response.status_code == 206 and not signs.total:
        signs.cursor = signs.cursor or Field("status 206", None, True)
    return signs


def _note(signs: Signs, role: str, field: Field) -> None:
    value, flag, number = field.value, flag_in(field.value), count_in(field.value)
    everyday = _plain(field.path) in _EVERYDAY
    if everyday and (role == "limit" or (role == "done" and number is not None)):
        return
    if role == "left" and number:
        signs.more = field
    elif role in ("more", "done") and flag is not None:
        if flag == (role == "more"):
            signs.more = field
        else:
            signs.done = True
    elif role == "done" and isinstance(value, str) and _URL.match(value):
        signs.last = field
    elif role == "next" and (not value or flag is False or value in (-1, "null")):
        signs.no_next = True
    elif role == "next" and isinstance(value, str) and _URL.match(value):
        signs.link = signs.link or field
    elif role == "next" and value is not True:
        signs.token = signs.token or field
    elif role in ("pages", "page", "offset", "limit") and number is not None:
        setattr(signs, role, field._replace(value=number))
    elif role in ("cursor", "offset") and _is_opaque(value) and not everyday:
        signs.cursor = field


def _lies_ahead(link: str, reply: Reply) -> bool:
    """Whether a link counts more pages or records than the request for this first page did."""
    here = _positions(reply.link("first") or "") | _positions(reply.response.url)
    return any(n > here.get(name, first_position(name)) for name, n in _positions(link).items())


def _positions(url: str) -> dict[str, int]:
    pairs = map(decoded, parameters(url))
    return {name: count_in(value) or 0 for name, value in pairs if is_position(name, value)}


def first_position(name: str) -> int:
    """Pages mostly count from 1, and records from 0."""
    return int("page" in roles_of(name))


def is_position(name: str, value: Any) -> bool:
    """Whether a parameter counts pages or records. A larger number is a time or an id."""
    number = count_in(value)
    roles = roles_of(re.sub(r"^page\[(?=offset)", "", name))
    return number is not None and number < 10**7 and bool({"page", "offset"} & set(roles))


def count_in(value: Any) -> int | None:
    """A count, which may be written as text, or as a fraction such as 25.0."""
    if isinstance(value, str) and is_fraction(value):
        value = exact(value)
    if isinstance(value, Decimal):
        return int(value) if 0 <= value < 10**19 and value == int(value) else None
    text = re.sub(r"\.0$", "", str(value)) if isinstance(value, int | str) else ""
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    return int(text) if text.isdecimal() and len(text) < 20 else None


def flag_in(value: Any) -> bool | None:
    return _FLAGS.get(str(value).lower()) if isinstance(value, int | str) else None


def _is_opaque(value: Any) -> bool:
    """Text that is no time or zone, as a `start` or an `offset` may also be."""
    if not isinstance(value, str) or is_fraction(value):
        return False
    return not re.fullmatch(r"[-+\d:.TZ /]*|\*", value)


@lru_cache(maxsize=4096)
def roles_of(name: str, things: str = "") -> tuple[str, ...]:
    """What a field or parameter of this name may be. `things` is the name of the records."""
    name = _plain(name)
    if len(things := _plain(things).removesuffix("s")) > 2 and not re.fullmatch(_THINGS, things):
        name = name.replace(things, "item") if name != things else name
    if name == "token":  # Alone, it is a credential.
        return ()
    return tuple(role for role, form in _ROLES.items() if re.fullmatch(form, name))


def _plain(name: str) -> str:
    return re.sub(r".*[.:]|[^a-z\d]", "", name.lower())


def _header_fields(reply: Reply) -> Iterator[tuple[str, Field]]:
    for name, value in reply.response.headers.items():
        for role in _header_roles(name):
            yield role, Field(name, value, True)
        if name.lower() == "content-range" and (found := _RANGE.fullmatch(value)):
            yield "total", Field(name, found[2], True)
        elif name.lower().endswith("pagination"):
            with suppress(ValueError):
                for role, field in _fields(from_json(value), "", "", near=True):
                    yield role, Field(name, field.value, True)


@lru_cache(maxsize=1024)
def _header_roles(name: str) -> tuple[str, ...]:
    if _QUOTA.search(name):
        return ()
    name = re.sub(r"^(x-)?(pag(ination|ing)-)?", "", name.lower())
    # The first word may be the publisher's name, as in X-WP-Total.
    branded = set(roles_of(name.partition("-")[2])) & {"total", "sum", "pages", "next", "more"}
    return roles_of(name) or tuple(branded)


def _body_fields(document: Any, path: str) -> Iterator[tuple[str, Field]]:
    """The fields of everything that holds the records."""
    holder, prefix, things = document, "", path.rpartition(".")[2]
    while path and isinstance(holder, dict | list):
        items = holder if isinstance(holder, dict) else {str(n): v for n, v in enumerate(holder)}
        step = path if path in items else path.partition(".")[0]
        others = {name: value for name, value in items.items() if name != step}
        if isinstance(holder, dict):
            yield from _fields(others, prefix, things, near=True)
        elif len(holder) == 2:  # a heading, and then the records
            for name, heading in others.items():
                yield from _fields(heading, f"{prefix}{name}.", things, near=True)
        holder, prefix, path = items.get(step), f"{prefix}{step}.", path[len(step) + 1 :]


def _fields(
    holder: Any, prefix: str, things: str, near: bool, depth: int = _DEEPEST
) -> Iterator[tuple[str, Field]]:
    """Names as common as `total` count only `near` the records, or among facts about paging."""
    if not isinstance(holder, dict) or not depth:
        return
    for name, value in holder.items():
        path, roles = prefix + name, roles_of(name, things)
        if isinstance(value, list):
            yield from _links(value, path)
        elif not isinstance(value, dict):
            clear = (role for role in roles if near or role in ("total", "pages", "more", "next"))
            yield from ((role, Field(path, value)) for role in clear)
        elif "next" in roles:
            key = next((k for k in ("href", "url", "uri", "link", "path") if k in value), None)
            yield "next", Field(f"{path}.{key}", value[key]) if key else Field(path, value)
        elif "done" in roles and near and "href" in value:
            yield "done", Field(f"{path}.href", value["href"])
        elif "sum" in roles and near and "value" in value:
            yield "total", Field(f"{path}.value", value["value"])
            if value.get("relation") == "gte":  # The count stopped at this value.
                yield "next", Field(f"{path}.relation", "gte")
        elif not (_is_collection(value) or _ALLOWANCE.search(_plain(name))):
            paged = _METADATA.search(_plain(name)) or any("limit" in roles_of(k) for k in value)
            yield from _fields(value, f"{path}.", things, near and bool(paged), depth - 1)


def _links(items: list[Any], path: str) -> Iterator[tuple[str, Field]]:
    for index, item in enumerate(items[:50]):
        relation = item.get("rel") or item.get("relation") if isinstance(item, dict) else None
        if role := {"next": "next", "last": "done"}.get(str(relation).lower()):
            key = "href" if "href" in item else "url"
            yield role, Field(f"{path}.{index}.{key}", item.get(key))


def _is_collection(holder: dict[str, Any]) -> bool:
    """Whether it holds records of its own, which its fields are then about."""
    return any(
        isinstance(value, list) and value and isinstance(value[0], dict)
        for name, value in holder.items()
        if re.fullmatch(f"{_THINGS}|nodes|edges|values?", _plain(name))
    )


def _adds_up(records: list[Any], total: int) -> bool:
    """Whether a total is the sum of an amount in the records, and so no count of them."""
    if total <= len(records) or not records or not all(isinstance(r, dict) for r in records):
        return False
    columns = ([r.get(name) for r in records] for name in records[0] if _AMOUNT.search(name))
    return any(sum(v for v in column if type(v) is int) == total for column in columns)
