import base64
import json
from decimal import Decimal

import cloudpickle
import pytest

import ketl
from tests.support.rest import read, refusal, serve

ITEMS = [{"id": n} for n in range(1, 8)]
SECRET = "sesame-0123456789"


def pipeline(sqlite, *sources, **api):
    extractor = ketl.Extractor(ketl.API(sources=sources, **{"retries": 0, **api}))
    return ketl.Pipeline(
        extractor >> ketl.Transformer() >> ketl.DatabaseLoader(sqlite.url, table="t")
    )


def page(request, items=ITEMS, size=3):
    return items[(int(request.query["page"]) - 1) * size :][:size]


def window(request, name):
    start = int(request.query.get(name, 0))
    return ITEMS[start : start + 3], start + 3 if start + 3 < len(ITEMS) else None


def test_pages_by_number_load_once(web, sqlite):
    run = pipeline(sqlite, ketl.RESTSource(url=serve(web, page), paging="page")).run
    assert (run().rows, run().rows) == (7, 0)
    assert sqlite.table("t") == ITEMS


def test_paging_starts_where_the_request_says(web):
    url = serve(web, lambda r: ITEMS[int(r.query["page"]) * 3 :][:3])
    assert read(ketl.RESTSource(url=url, query={"page": 0}, paging="page")) == ITEMS
    url = serve(web, lambda r: window(r, "offset")[0])
    assert read(ketl.RESTSource(url=url + "?offset=2", paging="offset")) == ITEMS[2:]


def test_a_total_that_is_met_needs_no_paging(web):
    url = serve(web, {"d": ITEMS, "total": 7, "pages": 1})
    assert read(ketl.RESTSource(url=url, records="d")) == ITEMS


def test_offsets_go_on_when_the_server_caps_the_page_size(web):
    url = serve(web, lambda r: {"data": window(r, "skip")[0], "meta": {"total": 7}})
    settings = {"paging": "offset", "page_param": "skip", "page_size": 100, "records": "data"}
    assert read(ketl.RESTSource(url=url, total_at="meta.total", **settings)) == ITEMS
    assert [r.query for r in web.requests] == [{"limit": "100", "skip": n} for n in "036"]


def test_cursors_links_and_link_headers(web):
    def answer(request):
        items, after = window(request, "cursor")
        link = after and f"items?cursor={after}"
        headers = {"Link": f'<{link}>; rel="next"'} if link else {}
        return 200, headers, {"data": items, "to": {"cursor": after, "url": link}}

    url = serve(web, answer)
    for settings in (
        {"paging": "cursor", "next_at": "to.cursor"},
        {"paging": "link", "next_at": "to.url"},
        {"paging": "header"},
        {},
    ):
        assert read(ketl.RESTSource(url=url, records="data", **settings)) == ITEMS
    assert read(ketl.RESTSource(url=url, records="data", paging=False)) == ITEMS[:3]


def test_a_post_pages_in_its_body(web):
    def answer(request):
        body = json.loads(request.body)
        assert body["variables"]["kind"] == "a"
        start = body["variables"].get("after", 0)
        return {"nodes": ITEMS[start : start + 4], "end": start + 4, "more": not start}

    source = ketl.RESTSource(
        url=serve(web, answer),
        method="POST",
        body={"variables": {"kind": "a"}},
        records="nodes",
        paging="cursor",
        page_param="variables.after",
        next_at="end",
        more_at="more",
    )
    assert read(source) == ITEMS


def test_hooks_page_parse_and_validate(web):
    class Odd(ketl.RESTSource):
        def parse(self, response):
            return [{"id": int(word)} for word in response.text.split()]

        def next_page(self, response, records):
            return {"since": records[-1]["id"]} if records else None

        def validate(self, response):
            return "9" not in response.text

    url = serve(web, lambda r: " ".join(str(item["id"]) for item in window(r, "since")[0]))
    assert read(Odd(url=url)) == ITEMS
    assert "validate() refused" in refusal(Odd(url=serve(web, "9")))


@pytest.mark.parametrize(
    ("answer", "settings", "message"),
    [
        (ITEMS, {"paging": "page"}, "repeats an earlier page"),
        (
            {"d": ITEMS, "n": "x"},
            {"paging": "cursor", "next_at": "n", "records": "d"},
            "leads back",
        ),
        (lambda r: [r.query], {"paging": "page", "max_pages": 5}, "no end after 5 pages"),
        ({"d": ITEMS, "next": "?p=2"}, {"records": "d"}, "'next' says that there is more"),
        ({"d": ITEMS, "meta": {"total": 8}}, {"records": "d"}, "'meta.total' says"),
        ({"d": ITEMS, "totalPages": 2}, {"records": "d"}, "'totalPages' says"),
        (
            {"a": {"b": {"d": ITEMS, "pageInfo": {"hasNextPage": True}}}},
            {"records": "a.b.d"},
            "'a.b.pageInfo.hasNextPage' says",
        ),
        ({"error": "slow down"}, {}, "it has error"),
        ({"error": "slow down"}, {"records": "d"}, "has no 'd'"),
        ({"d": None}, {"records": "d"}, "found null"),
        ("<html>Rejected</html>", {}, "expected JSON"),
        ({"d": ITEMS, "n": 9}, {"records": "d", "total_at": "n"}, "7 of 9 records"),
        (ITEMS, {"unique": "code"}, "Check `unique`"),
        ([["a", "b"], [1]], {}, "rows of the same length"),
    ],
)
def test_replies_that_cannot_be_all_of_the_data_are_refused(web, answer, settings, message):
    assert message in refusal(ketl.RESTSource(url=serve(web, answer), **settings))
    assert len(web.requests) <= 5


def test_a_404_ends_paging_only_after_a_short_page(web):
    def answer(request):
        return page(request, items) or (404, {}, "")

    source, items = ketl.RESTSource(url=serve(web, answer), paging="page"), ITEMS
    assert read(source) == ITEMS
    items = ITEMS[:6]
    assert "404" in refusal(source)


def test_a_failure_on_page_seven_publishes_nothing(web, sqlite):
    url = serve(web, lambda r: page(r, size=1))
    run = pipeline(sqlite, ketl.RESTSource(url=url, paging="page")).run
    run()
    serve(web, lambda r: (500, {}, "") if r.query["page"] == "7" else [{"id": -len(web.requests)}])
    with pytest.raises(ketl.RunFailed, match="page 7"):
        run()
    assert sqlite.table("t") == ITEMS


@pytest.mark.parametrize(("field", "unique"), [("id", ()), ("code", "code"), ("code", ())])
def test_records_that_shift_between_pages_are_not_doubled(web, field, unique):
    items = [{field: n} for n in range(1, 8)]

    def answer(request):
        if len(web.requests) == 2:
            items.insert(0, {field: 0})
        return page(request, items)

    found = read(ketl.RESTSource(url=serve(web, answer), paging="page", unique=unique))
    assert [record[field] for record in found if record[field]] == list(range(1, 8))


def test_equal_records_that_the_api_really_has_are_kept(web):
    items = [{"n": n} for n in (1, 1, 2, 2, 3)]
    url = serve(web, lambda r: page(r, items))
    assert read(ketl.RESTSource(url=url, paging="page")) == items


def test_a_deletion_during_paging_hides_no_other_record(web):
    def answer(request):
        items = ITEMS[len(web.requests) > 1 :]
        return {"d": page(request, items), "n": len(items)}

    source = ketl.RESTSource(url=serve(web, answer), paging="page", records="d", total_at="n")
    assert read(source) == ITEMS[1:]


def test_a_204_empties_the_table(web, sqlite):
    run = pipeline(sqlite, ketl.RESTSource(url=serve(web, ITEMS))).run
    run()
    serve(web, (204, {}, ""))
    run()
    assert sqlite.table("t") == []


def test_an_array_of_arrays_has_its_header_first(web):
    url = serve(web, [["NAME", "state", "state"], ["Alabama", "01", "1"]])
    assert read(ketl.RESTSource(url=url)) == [{"NAME": "Alabama", "state": "01", "state_2": "1"}]


def test_numbers_keep_every_digit(web, postgres):
    url = serve(web, '[{"big": 12345678901234567890123, "fine": 0.12345678901234567890123}]')
    pipeline(postgres, ketl.RESTSource(url=url)).run()
    fine = Decimal("0.12345678901234567890123")
    assert postgres.table("t") == [{"big": 12345678901234567890123, "fine": fine}]


def test_a_post_is_repeated_only_if_it_is_safe(web):
    settings = {"url": serve(web, ITEMS), "method": "POST", "body": {}}
    web.fail("items", 503, 503)
    assert "503" in refusal(ketl.RESTSource(**settings), retries=3)
    assert len(web.requests) == 1
    assert read(ketl.RESTSource(**settings, safe=True), retries=3) == ITEMS


def test_queries_and_bodies_tell_files_apart_and_their_secrets_do_not(web, sqlite, tmp_path):
    url = serve(web, lambda r: [{"id": r.query.get("of") or json.loads(r.body)["key"]}])

    def sources(secret):
        for name in "ab":
            yield ketl.RESTSource(url=url, query={"of": name, "api_key": secret})
            yield ketl.RESTSource(url=url, method="POST", body={"key": name * 2, "token": secret})

    pipeline(sqlite, *sources(SECRET)).run()
    assert pipeline(sqlite, *sources("another-secret")).run().rows == 0
    assert sorted(row["id"] for row in sqlite.table("t")) == ["a", "aa", "b", "bb"]
    assert not any(SECRET.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_two_readings_of_one_url_are_not_confused(web):
    class First(ketl.RESTSource):
        def parse(self, response):
            return response.json()[:1]

    url = serve(web, ITEMS)
    files = ketl.Extractor(ketl.RESTSource(url=url), First(url=url)).extract()
    assert [len(file.local_path.read_text().splitlines()) for file in files] == [7, 1]


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        (lambda: ketl.BearerAuth(SECRET + "\n"), "Authorization", f"Bearer {SECRET}"),
        (lambda: ketl.BearerAuth(lambda: SECRET), "Authorization", f"Bearer {SECRET}"),
        (lambda: ("me", SECRET), "Authorization", basic(f"me:{SECRET}")),
        (lambda: ketl.KeyAuth("X-Id", SECRET), "X-Id", SECRET),
        (lambda: ketl.KeyAuth("id", SECRET, "query"), None, SECRET),
        (lambda: ketl.CookieAuth({"session": SECRET}), "Cookie", f"session={SECRET}"),
    ],
)
def test_credentials_go_to_the_api_alone(web, other_web, auth, header, value):
    elsewhere = serve(other_web, ITEMS[1:]) + f"?page=2&id={SECRET}"
    source = ketl.RESTSource(url=serve(web, (200, {"Link": f"<{elsewhere}>; rel=next"}, ITEMS[:1])))
    assert read(source, auth=auth()) == ITEMS
    [home], [away] = web.requests, other_web.requests
    assert (home.headers[header] if header else home.query["id"]) == value
    assert away.query == {"page": "2"}
    assert value not in str(away.headers)
    web.fail("items", 403)
    assert SECRET not in refusal(source, auth=auth())
    assert isinstance(auth(), tuple) or SECRET not in repr(auth())


def test_a_link_keeps_the_key_in_the_sources_url(web):
    second = serve(web, ITEMS[1:], "more")
    url = serve(web, (200, {"Link": f"<{second}>; rel=next"}, ITEMS[:1]))
    assert read(ketl.RESTSource(url=f"{url}?api_key={SECRET}")) == ITEMS
    assert web.requests[1].query == {"api_key": SECRET}


def test_oauth_gets_a_token_once_and_another_when_it_is_refused(web, other_web):
    def issue(request):
        return {"access_token": f"token-{len(other_web.requests)}", "expires_in": "3600"}

    def answer(request):
        current = "token-1" if int(request.query["page"]) < 3 else "token-2"
        good = request.headers["Authorization"] == f"Bearer {current}"
        return page(request) if good else (401, {}, "")

    auth = ketl.OAuthClientCredentials(serve(other_web, issue, "token"), "me", SECRET, ["a", "b"])
    assert read(ketl.RESTSource(url=serve(web, answer), paging="page"), auth=auth) == ITEMS
    first, _ = other_web.requests
    assert first.body == b"grant_type=client_credentials&scope=a+b"
    assert first.headers["Authorization"] == basic(f"me:{SECRET}")
    assert b"token-2" not in cloudpickle.dumps(auth)
    assert cloudpickle.loads(cloudpickle.dumps(auth)).client_secret == SECRET


def test_oauth_renews_an_expired_token_and_explains_a_refusal(web):
    token_url = serve(web, {"access_token": "short-lived", "expires_in": "0"}, "token")
    auth = ketl.OAuthClientCredentials(token_url, "me", SECRET, location="body")
    source = ketl.RESTSource(url=serve(web, page), paging="page")
    read(source, auth=auth)
    assert [request.path for request in web.requests] == ["token", "items"] * 5
    assert f"client_secret={SECRET}".encode() in web.requests[0].body
    serve(web, (400, {}, {"error": f"invalid_client {SECRET}"}), "token")
    message = refusal(source, auth=auth)
    assert "invalid_client" in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"paging": "ofset"}, "Did you mean 'offset'"),
        ({"paging": "cursor"}, "needs `next_at`"),
        ({"body": {}}, 'method="POST"'),
        ({"method": "DELETE"}, "`method`"),
        ({"page_size": 0}, "`page_size`"),
        ({"url": "data/"}, "starts with http"),
    ],
)
def test_settings_that_cannot_work(web, settings, message):
    assert message in refusal(ketl.RESTSource(**{"url": web.url, **settings}))


def test_an_unset_credential_is_refused_at_once():
    with pytest.raises(ketl.DefinitionError, match="environment variable"):
        ketl.BearerAuth(None)
