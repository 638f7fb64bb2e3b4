"""A paged API is read whole, or refused with advice that works."""

import json
import random
import re
from decimal import Decimal

import pytest

import ketl
from tests.support.rest import read, refusal, serve

ALL = [{"id": n, "day": n // 7} for n in range(25)]


def shaped(web, shape, items=ALL, param="offset", size=10):
    """`shape(records, after)` makes a reply, where `after` is the next offset if there is one."""

    def answer(request):
        start = int(request.query.get(param, "0").removeprefix("t"))
        return shape(items[start : start + size], start + size if items[start + size :] else None)

    return serve(web, answer)


def link(after):
    return after and f"/items?offset={after}"


def optional(**fields):
    return {name: value for name, value in fields.items() if value}


LINKED = {
    "OGC": lambda d, n: {"d": d, "links": [{"rel": "self", "href": "/"}, *nexts(n)]},
    "Salesforce": lambda d, n: {"d": d, "done": not n} | optional(nextRecordsUrl=link(n)),
    "OData 2": lambda d, n: {"d": d} | optional(__next=link(n)),
    "OData 3": lambda d, n: {"d": d} | optional(**{"odata.nextLink": link(n)}),
    "OData 4": lambda d, n: {"d": d} | optional(**{"@odata.nextLink": link(n)}),
    "HAL": lambda d, n: {"d": d, "_links": optional(next=n and {"href": link(n)})},
    "JSON:API": lambda d, n: {"d": d, "links": {"next": link(n)}},
    "Hydra": lambda d, n: {"d": d, "hydra:view": optional(**{"hydra:next": link(n)})},
    "a query alone": lambda d, n: {"d": d, "next_page_url": n and f"?offset={n}"},
}


def nexts(after):
    return [{"rel": "next", "href": link(after)}] if after else []


@pytest.mark.parametrize("shape", LINKED.values(), ids=LINKED)
def test_a_link_in_the_body_is_followed(web, shape):
    assert read(ketl.RESTSource(url=shaped(web, shape), records="d")) == ALL
    assert len(web.requests) == 3


def test_a_link_that_is_always_there_ends_with_the_total(web):
    def answer(request):
        start = int(request.query.get("offset", 0))
        return {"r": {"d": ALL[start:][:10], "total": 25, "_links": {"next": link(start + 10)}}}

    assert read(ketl.RESTSource(url=serve(web, answer), records="r.d")) == ALL


def headed(status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda d, n: (status, named, {"d": d})


UNLINKED = {
    "ArcGIS": lambda d, n: {"d": d} | optional(exceededTransferLimit=bool(n)),
    "CKAN": lambda d, n: {"d": d, "count": 25},
    "OGC": lambda d, n: {"d": d, "numberMatched": 25, "numberReturned": len(d)},
    "total as text": lambda d, n: {"d": d, "meta": {"total": "25"}},
    "records that remain": lambda d, n: {"d": d, "remainingItemCount": n and 25 - n},
    "a flag as a letter": lambda d, n: {"d": d, "HasMoreRows": "Y" if n else "N"},
    "Solr": lambda d, n: {"d": d, "numFound": 25},
    "Elasticsearch": lambda d, n: {"d": d, "total": {"value": 25, "relation": "eq"}},
    "OData": lambda d, n: {"d": d, "@odata.count": 25},
    "S3": lambda d, n: {"d": d, "IsTruncated": "true" if n else "false"},
    "Spring": lambda d, n: {"d": d, "last": not n},
    "Airtable": lambda d, n: {"d": d} | optional(offset=n and f"t{n}"),
    "a next offset": lambda d, n: {"d": d, "paging": {"next_offset": n}},
    "a full page": lambda d, n: {"d": d, "limit": 10},
    "X-Total-Count": headed(X_Total_Count=25),
    "X-WP-Total": headed(X_WP_Total=25),
    "X-Pagination": headed(X_Pagination='{"TotalCount": 25}'),
    "Content-Range": headed(Content_Range="items 0-9/25"),
    "206": headed(206),
}


@pytest.mark.parametrize("shape", UNLINKED.values(), ids=UNLINKED)
def test_other_signs_of_more_are_refused_with_settings_that_work(web, shape):
    url = shaped(web, shape)
    advice = refusal(ketl.RESTSource(url=url, records="d")).rpartition(" Set ")[2]
    settings = dict(re.findall(r'(\w+)="([^"]+)"', advice))
    assert read(ketl.RESTSource(url=url, records="d", **settings)) == ALL
    assert read(ketl.RESTSource(url=url, records="d", paging=False)) == ALL[:10]


def test_a_refusal_names_the_page_that_had_the_sign(web):
    url = serve(web, {"d": ALL, "total": "1,025"})
    assert re.search("page 1: .*25 of 1,025", refusal(ketl.RESTSource(url=url, records="d")))


def test_a_heading_before_the_list(web):
    def answer(request):
        page = int(request.query.get("page", 1))
        heading = {"page": page, "pages": 3, "per_page": "10", "total": 25}
        return [heading, ALL[page * 10 - 10 :][:10]] if page else [{"message": "Invalid value"}]

    url = serve(web, answer)
    assert 'records="1"' in refusal(ketl.RESTSource(url=url))
    assert 'paging="page"' in refusal(ketl.RESTSource(url=url, records="1"))
    assert read(ketl.RESTSource(url=url, records="1", paging="page")) == ALL


def test_a_bare_list_as_long_as_a_limit(web):
    items = [{"id": n} for n in range(1200)]
    url = shaped(web, lambda d, n: d, items, "$offset", 1000)
    assert "exactly 1,000" in refusal(ketl.RESTSource(url=url))
    assert read(ketl.RESTSource(url=url, paging="offset", page_param="$offset")) == items
    url = serve(web, ALL)
    assert "exactly 25" in refusal(ketl.RESTSource(url=url, query={"$limit": 25}))
    assert read(ketl.RESTSource(url=url, query={"$limit": 26})) == ALL


def test_signs_count_beside_a_parse_hook(web):
    class Days(ketl.RESTSource):
        def parse(self, response):
            return [record for record in response.json()["d"] if record["day"] != 1]

    url = shaped(web, lambda d, n: {"d": d, "total": 25}, size=7)
    assert "7 of 25" in refusal(Days(url=url))
    assert read(Days(url=url, paging="offset")) == ALL[:7] + ALL[14:]


@pytest.mark.parametrize(
    "around",
    [
        {"total": 25, "pages": 1, "next": None, "has_more": False},
        {"count": 25, "next": "", "previous": None},
        {"hasMore": "false", "cursor": "abc", "limit": 25},
        {"pageInfo": {"hasNextPage": False, "endCursor": "abc"}},
        {"total": 25, "_scroll_id": "abc", "_shards": {"total": 50}},
        {"total": 25, "next_offset": 25},
        {"next_update": "2031-01-01", "start": "2030-01-01", "offset": "+01:00"},
        {"summary": {"total": 9000}, "facets": [{"count": 99}], "total_amount": 9000},
        {"tags": {"items": [{"id": 1}], "total": 40, "next": "/tags?page=2"}},
        {"links": [{"rel": "self", "href": "/items"}], "next_cursor": 0},
        {"from": "EUR", "to": "USD", "start": "London", "rows": 25, "top": 25, "last": 0},
        {"meta": {"rate_limit": {"limit": 25}}, "usage": {"total": 500, "limit": 1000}},
        {"total": 12.5, "usage": {"total_tokens": 900}, "token": "abc"},
    ],
)
def test_complete_replies_are_not_refused(web, around):
    headers = {"X-RateLimit-Total": 5000, "X-RateLimit-Limit": 25, "X-Request-Count": 900}
    url = serve(web, (200, headers, {"d": ALL, **around}))
    assert read(ketl.RESTSource(url=url, records="d")) == ALL
    assert len(web.requests) == 1


def test_a_total_of_amounts_is_no_count(web):
    order = {"lines": [{"amount": 40}, {"amount": 2}], "total": 42}
    assert read(ketl.RESTSource(url=serve(web, order), records="lines")) == order["lines"]
    order["total"] = 50
    assert read(ketl.RESTSource(url=serve(web, order), records="")) == [order]


@pytest.mark.parametrize(
    "settings", [{}, {"paging": "offset"}, {"paging": "link", "next_at": "next"}]
)
def test_any_total_is_checked_at_the_end(web, settings):
    url = shaped(web, lambda d, n: {"d": d, "next": link(n), "totalCount": 40})
    assert "25 of 40" in refusal(ketl.RESTSource(url=url, records="d", **settings))
    assert read(ketl.RESTSource(url=url, records="d", total_at=False, **settings)) == ALL


def test_a_total_counts_what_the_request_skips(web):
    url = shaped(web, lambda d, n: {"d": d, "total": 25})
    source = ketl.RESTSource(url=url, query={"offset": 5}, records="d", paging="offset")
    assert read(source) == ALL[5:]


PAGE_ZERO = {
    "is the first": lambda items: items[:10],
    "is the last": lambda items: items[-10:],
    "is everything": lambda items: items,
    "is empty": lambda items: [],
    "is a 400": lambda items: (400, {}, ""),
    "is a 404": lambda items: (404, {}, ""),
    "is a message": lambda items: {"error": "page must be positive"},
}


@pytest.mark.parametrize("count", [0, 4, 10, 20, 25])
@pytest.mark.parametrize("key", ["id", "code"])
def test_the_first_page_is_found_from_the_api(web, count, key):
    items = [{key: n} for n in range(count)]
    url = serve(web, lambda r: items[int(r.query["page"]) * 10 :][:10])
    assert read(ketl.RESTSource(url=url, paging="page")) == items
    web.fail("items", "page")
    assert read(ketl.RESTSource(url=url, paging="page")) == items
    assert read(ketl.RESTSource(url=url, paging="page", first_page=1)) == items[10:]
    for name, zero in PAGE_ZERO.items():

        def answer(request, zero=zero):
            page = int(request.query["page"])
            return items[page * 10 - 10 :][:10] if page else zero(items)

        assert read(ketl.RESTSource(url=serve(web, answer), paging="page")) == items, name


@pytest.mark.parametrize("count", [4, 20])
def test_an_error_past_the_total_is_the_end(web, count):
    def answer(request):
        found = ALL[:count][int(request.query["page"]) * 10 :][:10]
        return {"d": found, "total": count} if found else (400, {}, "")

    assert read(ketl.RESTSource(url=serve(web, answer), records="d", paging="page")) == ALL[:count]


def test_a_page_zero_that_proves_nothing_needs_first_page(web):
    def crashing(request):
        page = int(request.query["page"])
        return ALL[page * 10 - 10 :][:10] if page else (500, {}, "")

    def stamped(request):
        page = max(int(request.query["page"]), 1)
        return [{"n": r["id"], "at": len(web.requests)} for r in ALL[page * 10 - 10 :][:10]]

    for answer in (crashing, stamped):
        url = serve(web, answer)
        assert "first_page" in refusal(ketl.RESTSource(url=url, paging="page"))
        assert len(read(ketl.RESTSource(url=url, paging="page", first_page=1))) == 25


@pytest.mark.parametrize("key", ["id", "code"])
@pytest.mark.parametrize("settings", [{}, {"unique": "n"}, {"page_size": 10}])
@pytest.mark.parametrize("steady", [True, False])
def test_an_order_with_ties_is_read_whole_or_refused(web, key, settings, steady):
    items = [{key: n, "n": n, "day": n // 12} for n in range(60)]

    def answer(request):
        start, size = int(request.query["offset"]), int(request.query.get("limit", 10))
        ties = random.Random(start + size if steady else len(web.requests))
        order = sorted(
            items, key=lambda r: (r["day"], 0 if "sort" in request.query else ties.random())
        )
        return order[start:][:size]

    settings = {"url": serve(web, answer), "paging": "offset", **settings}
    assert "total order" in refusal(ketl.RESTSource(**settings))
    assert read(ketl.RESTSource(query={"sort": "n"}, **settings)) == items


def test_equal_records_across_a_page_break_are_told_from_an_overlap(web):
    items = [{"n": n} for n in (1, 2, 3, 3, 4, 5)]
    url = serve(web, lambda r: items[int(r.query["offset"]) :][: int(r.query.get("limit", 3))])
    assert read(ketl.RESTSource(url=url, paging="offset", page_size=3)) == items
    assert "unique=False" in refusal(ketl.RESTSource(url=url, paging="offset"))
    assert read(ketl.RESTSource(url=url, paging="offset", unique=False)) == items


def test_an_api_that_keeps_growing_at_the_front(web):
    items = list(ALL)

    def answer(request):
        items.insert(0, {"id": -len(web.requests)})
        return items[int(request.query["offset"]) :][:10] if request.query["offset"] < "4" else []

    found = read(ketl.RESTSource(url=serve(web, answer), paging="offset"))
    assert [record for record in found if record["id"] >= 0] == ALL


def test_a_cursor_may_take_in_the_last_record_again(web):
    def answer(request):
        found = ALL[int(request.query.get("cursor", 0)) :][:10]
        return {"d": found, "next": found[-1]["id"] if len(found) == 10 else None}

    source = ketl.RESTSource(url=serve(web, answer), records="d", paging="cursor", next_at="next")
    assert (read(source), len(web.requests)) == (ALL, 3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"paging": "page"},
        {"paging": "page", "more_at": "has_more"},
        {"paging": "offset"},
        {"paging": "cursor", "next_at": "after", "page_param": "offset", "more_at": "has_more"},
    ],
)
def test_an_empty_page_that_says_there_is_more_is_not_the_end(web, settings):
    def answer(request):
        start = int(request.query.get("offset") or int(request.query.get("page", 0)) * 10)
        found = [record for record in ALL[start:][:10] if not 10 <= record["id"] < 20]
        more = {"has_more": True, "after": start + 10, "next": link(start + 10)}
        return {"d": found, **(more if start < 20 else {})}

    source = ketl.RESTSource(url=serve(web, answer), records="d", **settings)
    assert read(source) == ALL[:10] + ALL[20:]


def test_a_misspelt_more_at_loses_nothing(web):
    url = shaped(web, lambda d, n: {"d": d, "further": bool(n)})
    assert read(ketl.RESTSource(url=url, records="d", paging="offset", more_at="farther")) == ALL


@pytest.mark.parametrize(
    "header",
    [
        '<{}>; rel="next last"',
        "<{}>;REL=Next",
        '<{}&f=a;b,c>; rel="next"',
        '<{}>; title="page=2"; rel="next"',
        '</a>; title="x, <y>; rel=next"; rel=prev, <{}>; title="a \\"b\\"; c"; rel = "next"',
        '</a>; rel=prev; rel=next, </b>; rel=next; anchor="/c", <{}>; crossorigin; rel=next',
    ],
)
def test_link_headers(web, header):
    url = shaped(web, lambda d, n: (200, {"Link": header.format(link(n))} if n else {}, d))
    assert read(ketl.RESTSource(url=url)) == ALL


def test_records_are_written_as_they_came(web):
    class Watched(ketl.RESTSource):
        def next_page(self, response, records):
            assert records[0]["a"] == [Decimal("1.10"), Decimal("1e-7")]

    line = r'{"a":[1.10,1e-7],"b":"\u00e9 \"1.5\",\u0000","c":{"d":-0.0,"e":null}}'
    url = serve(web, f"[ {line},\n {line.replace(':', ': ')} ]")
    [file] = ketl.Extractor(Watched(url=url)).extract()
    assert file.local_path.read_text() == f"{line}\n{line}\n"


def test_a_cursor_keeps_every_digit(web):
    def answer(request):
        after = json.loads(request.body, parse_float=str).get("after")
        return '{"d": []}' if after == ["0.10", 7] else '{"d": [{"sort": [0.10, 7]}]}'

    settings = {"paging": "cursor", "page_param": "after", "next_at": "d.-1.sort", "records": "d"}
    source = ketl.RESTSource(url=serve(web, answer), method="POST", body={}, **settings)
    assert read(source) == [{"sort": [0.1, 7]}]


def test_a_hook_s_records_are_not_taken_for_a_longer_list_beside_them(web):
    class Rows(ketl.RESTSource):
        def parse(self, response):
            return response.json()["rows"]

    columns = [{"name": "a column with a long description " * 3}] * 12
    url = shaped(web, lambda d, n: {"columns": columns, "rows": d})
    assert read(Rows(url=url, paging="offset")) == ALL


def test_page_zero_is_told_from_page_one_by_more_than_ids(web):
    def daily(request):
        day = int(request.query["page"])
        return [{"id": n, "day": day} for n in range(3 * (day < 3))]

    def stamped(request):
        page = max(int(request.query["page"]), 1)
        return [{**record, "at": len(web.requests)} for record in ALL[page * 10 - 10 :][:10]]

    assert len(read(ketl.RESTSource(url=serve(web, daily), paging="page"))) == 9
    assert len(read(ketl.RESTSource(url=serve(web, stamped), paging="page"))) == 25


def test_a_flag_that_is_absent_on_the_last_page_ends_paging(web):
    url = shaped(web, lambda d, n: {"d": d, "at": n or 20} | optional(further=n))
    for settings in ({"paging": "offset"}, {"paging": "cursor", "next_at": "at"}):
        settings |= {"records": "d", "page_param": "offset", "more_at": "further"}
        assert read(ketl.RESTSource(url=url, **settings)) == ALL
    assert len(web.requests) == 6


LAST_LINKS = [
    lambda records, url: (200, {"Link": f'<{url}>; rel="last"'}, {"items": records}),
    lambda records, url: {"items": records, "links": {"last": url}},
    lambda records, url: {"items": records, "_links": {"last": {"href": url}}},
    lambda records, url: {"items": records, "links": [{"rel": "last", "href": url}]},
]


@pytest.mark.parametrize("reply", LAST_LINKS)
def test_a_link_to_a_later_last_page_says_that_there_is_more(web, reply):
    url = shaped(web, lambda records, _: reply(records, "/items?offset=20"))
    assert "says that there is more" in refusal(ketl.RESTSource(url=url, records="items"))
    assert read(ketl.RESTSource(url=url, records="items", paging="offset")) == ALL
    for last in ("/items?page=1&per_page=30", "/items?offset=0", "/items"):
        url = serve(web, reply(ALL, last))
        assert read(ketl.RESTSource(url=url, records="items")) == ALL


@pytest.mark.parametrize("total", [25.0, "25.0"])
def test_a_total_may_be_written_as_a_fraction(web, total):
    url = shaped(web, lambda records, _: {"items": records, "total": total})
    assert "10 of 25 records came" in refusal(ketl.RESTSource(url=url, records="items"))
    assert read(ketl.RESTSource(url=url, records="items", paging="offset", total_at="total")) == ALL
    url = serve(web, {"items": ALL, "total": 99.5})
    assert read(ketl.RESTSource(url=url, records="items")) == ALL
