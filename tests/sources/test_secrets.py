import json
import logging
import subprocess
import traceback
import uuid
from pathlib import Path

import cloudpickle
import pytest

import ketl
from ketl.redact import public_url
from ketl.sources.http import client
from ketl.state.home import Home

SECRET = "hush" + "-8c1f2e77"


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(client, "FIRST_BACKOFF", 0)


class Guarded(ketl.API):
    headers = {"X-Api-Key": f"{SECRET}-header"}
    params = {"appid": f"{SECRET}-param"}
    auth = ("me", f"{SECRET}-password")

    def authenticate(self, request):
        request.headers["X-Signed"] = f"{SECRET}-signed"
        request.prepare_url(request.url, {"stamp": f"{SECRET}-stamp"})


def guarded(web, **settings):
    url = web.url.replace("//", f"//me:{SECRET}-url@") + f"?year=2020&token={SECRET}-query"
    return Guarded(sources=[ketl.Source(url=url, **settings)])


def stored():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_credentials_reach_their_host_and_nothing_else(web, caplog):
    caplog.set_level(logging.DEBUG)
    web.put("sub/a.csv", "id\n1\n")
    web.fail("sub/a.csv", 503, "cut", "drop")
    api = guarded(web)
    loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
    report = ketl.Pipeline(ketl.Extractor(api) >> ketl.Transformer() >> loader).run()
    [file] = ketl.Extractor(api).extract()
    for request in web.requests:
        assert set(request.query) == {"year", "token", "appid", "stamp"}
        assert all(request.headers[name] for name in ("X-Api-Key", "X-Signed", "Authorization"))
    assert file.source.endswith("/?year=2020")
    assert "urllib3" in caplog.text
    assert SECRET not in f"{caplog.text} {report!r} {file!r} {api!r} {api.sources}"
    assert SECRET.encode() not in stored()


@pytest.mark.parametrize("fault", [403, "drop", "cut", "page", "dead", "header", "hook", "loop"])
def test_no_traceback_holds_a_secret(web, fault):
    web.put("a.csv", "id\n1\n" * 100)
    api = guarded(web, paths=["a.csv"])
    if fault == "dead":
        web.stop()
    elif fault == "header":
        api.headers = {"X-Key": f"{SECRET}\n"}
    elif fault == "hook":
        api.auth = lambda request: int(api.params["appid"])
    elif fault == "loop":
        web.routes["a.csv"] = lambda _: (302, {"Location": f"?x={SECRET}"}, "")
    else:
        web.fail("a.csv", *[fault] * 4)
    with pytest.raises(ketl.KetlError, match=r"a\.csv") as caught:
        ketl.Extractor(api).extract()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def assert_bare(requests):
    assert requests
    for request in requests:
        assert SECRET not in f"{request.query} {request.headers}"
        assert not request.headers["Authorization"] and not request.headers["Cookie"]


def test_secrets_do_not_follow_a_redirect_even_if_it_repeats_them(web, other_web):
    def redirect(request):
        query = "&".join(f"{name}={value}" for name, value in request.query.items())
        headers = {"Location": f"{other_web.url}a.csv?{query}&sig=1", "Set-Cookie": "session=1"}
        return 302, headers, ""

    other_web.put("a.csv", "there")
    web.routes["a.csv"] = redirect
    [file] = ketl.Extractor(guarded(web, paths=["a.csv"])).extract()
    assert file.local_path.read_text() == "there"
    assert other_web.requests[0].query == {"year": "2020", "sig": "1"}
    assert_bare(other_web.requests)


def test_secrets_follow_a_redirect_on_their_own_host(web):
    web.put("b.csv", "b")
    web.routes["a.csv"] = lambda _: (301, {"Location": f"{web.url}b.csv"}, "")
    ketl.Extractor(guarded(web, paths=["a.csv"])).extract()
    assert web.requests[1].query["appid"] and web.requests[1].headers["Authorization"]


def test_a_body_is_not_sent_on_to_another_host(web, other_web):
    web.routes["token"] = lambda _: (307, {"Location": other_web.url}, "")
    with pytest.raises(ketl.SourceError, match="another host"):
        ketl.API().post(f"{web.url}token", data={"secret": SECRET})
    assert not other_web.requests


def test_https_to_http_is_another_host():
    assert client.same_host("https://a.example/x", "http://A.example/")
    assert not client.same_host("http://a.example/x", "https://a.example/")
    assert not client.same_host("https://a.example@b.example/", "https://a.example/")


def test_files_can_use_its_api_and_give_signed_links(web, other_web):
    class Catalogue(ketl.Source):
        url = web.url

        def files(self):
            name = self.api.get(f"{self.url}list.txt").text
            yield ketl.RemoteFile(name, url=f"{other_web.url}{name}?odd=zz{uuid.uuid4()}")

    web.put("list.txt", "a.csv")
    other_web.put("a.csv", "a")
    extractor = ketl.Extractor(Guarded(sources=[Catalogue()]))
    assert extractor.extract() == extractor.extract()
    assert web.requests[0].headers["X-Signed"] and other_web.downloads == ["a.csv"]
    assert_bare(other_web.requests)
    assert b"odd=zz" not in stored()


def test_a_shared_source_speaks_for_each_of_its_apis(web):
    class Mine(ketl.Source):
        def files(self):
            yield ketl.RemoteFile(self.api.get(f"{self.url}me").text)

    web.routes["me"] = lambda request: (200, {}, request.headers["X-User"] + ".csv")
    source = Mine(url=web.url)
    before = dict(vars(source))
    apis = [ketl.API(sources=[source], headers={"X-User": user}) for user in "ab"]
    for user in "ab":
        web.put(f"{user}.csv", user)
    assert [file.path for file in ketl.Extractor(apis).extract()] == ["a.csv", "b.csv"]
    assert vars(source) == before


def test_authenticate_can_fetch_a_token_and_the_api_still_pickles(web):
    class Tokens(ketl.API):
        token = None

        def authenticate(self, request):
            self.token = self.token or self.post(request.url.rpartition("/")[0] + "/token").text
            request.headers["Authorization"] = self.token
            return request

    web.routes["token"] = lambda _: (200, {}, SECRET)
    api = Tokens(sources=[web.put(f"{n}.csv", "a") for n in range(5)])
    ketl.Extractor(api).extract()
    assert [request.headers["Authorization"] for request in web.requests] == [None] + [SECRET] * 5
    assert cloudpickle.loads(cloudpickle.dumps(api)).get(f"{web.url}0.csv").text == "a"


def test_a_new_secret_changes_no_file(web):
    web.put("a.csv", "a")

    def files(secret):
        source = ketl.Source(url=f"{web.url}?token={secret}")
        return ketl.Extractor(ketl.API(sources=[source], headers={"X-Key": secret})).extract()

    assert files("first") == files("second")
    assert web.downloads == ["a.csv"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"postgresql://me:a/{SECRET}@host/db", "postgresql://me@host/db"),
        (f"postgresql://me:a {SECRET}@host/db", "postgresql://me@host/db"),
        (f"ftp://me@example.org:{SECRET}@host/in", "ftp://me@example.org@host/in"),
        (f"redis://:{SECRET}@host/0", "redis://host/0"),
        (f"mssql+pyodbc:///?odbc_connect=PWD%3D{SECRET}", "mssql+pyodbc:///"),
        (f"https://host/a?accessKey={SECRET}&sortKey=1", "https://host/a?sortKey=1"),
        (f"https://{SECRET}:@host/a", "https://host/a"),
        (f"HTTP://{SECRET}@host?to=a@b", "HTTP://host?to=a@b"),
        ("abfs://box@account/a", "abfs://box@account/a"),
        ("https://host:8080/logo@2x.csv", "https://host:8080/logo@2x.csv"),
        ("https://[2001:db8::1]/logo@2x.csv", "https://[2001:db8::1]/logo@2x.csv"),
    ],
)
def test_a_url_is_shown_less_its_secret_and_nothing_else(url, shown, monkeypatch):
    monkeypatch.setenv("KETL_META_STORE_URL", url)
    assert ketl.meta_store_in_force().url == shown
    assert public_url(public_url(url, keep_user=True)) == shown
    assert repr(ketl.Source(url=url)) == f"Source(url={shown!r})"


def test_errors_that_keep_their_text_elsewhere_are_masked_too():
    class Failing(ketl.Transformer):
        def transform(self, frame, file):
            errors = [OSError(2, "gone", SECRET), subprocess.CalledProcessError(1, ["get", SECRET])]
            errors[0].add_note(SECRET)
            raise ExceptionGroup("both", errors)

    Path("a.csv").write_text("id\n1\n")
    api = ketl.API(sources=[ketl.Source(url="a.csv")], headers={"X-Key": SECRET})
    loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
    with pytest.raises(ketl.RunFailed) as caught:
        ketl.Pipeline(ketl.Extractor(api) >> Failing() >> loader).run()
    text = "".join(traceback.format_exception(caught.value))
    assert "gone: '***'" in text and "['get', '***']" in text and SECRET not in text


def loading(*urls):
    loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
    return ketl.Pipeline(ketl.Extractor(*urls) >> ketl.Transformer() >> loader, name="p")


@pytest.mark.parametrize("form", ["{}:@", "{}@", "{}:x-oauth-basic@"])
def test_a_token_as_the_user_is_secret(web, form):
    def url(token):
        return web.url.replace("//", "//" + form.format(token)) + "*.csv"

    web.put("a.csv", "id\n1\n")
    assert loading(url(SECRET)).run().rows == 1
    assert all(request.headers["Authorization"] for request in web.requests)
    assert loading(url("another-token")).run().rows == 0
    web.fail("", 401)
    with pytest.raises(ketl.RunFailed) as caught:
        loading(url(SECRET)).run()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET.encode() not in stored()


def test_two_users_of_one_url_are_not_taken_for_one(web):
    web.routes["a.csv"] = lambda request: (200, {}, f"id\n{request.headers['Authorization']}\n")
    urls = [web.url.replace("//", f"//{user}:{SECRET}@") + "a.csv" for user in ("ann", "bob")]
    with pytest.raises(ketl.KetlError, match="two sources"):
        loading(*urls).run()
    assert loading(*(f"{url}#{n}" for n, url in enumerate(urls))).run().rows == 2


def test_a_token_that_an_earlier_version_stored_is_removed(web):
    web.put("a.csv", "id\n1\n")
    url = web.url.replace("//", f"//{SECRET}@")
    loading(url).run()
    with Home() as home:
        for section in home.meta.sections():
            items = json.dumps(home.meta.read(section))
            if not section.startswith("cache:"):
                home.meta.write(section, json.loads(items.replace(web.url, url)))
        home.meta.delete("upgrades", ["url-users"])
    assert SECRET.encode() in stored()
    assert loading(url).run(offline=True).rows == 0
    assert SECRET.encode() not in stored()
    assert (len(loading(url).history()), web.downloads) == (2, ["a.csv"])
