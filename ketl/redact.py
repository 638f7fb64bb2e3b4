"""Keeping secrets out of everything that ketl shows or stores."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote_plus

_SECRET_NAME = re.compile(
    r"(^|[-_.])(api_?key|key|sig|pwd|pass|auth|authorization|jwt|sas|code_verifier)$"
    r"|token$|secret|passw|signature|credential|^x-(amz|goog)-",
    re.IGNORECASE,
)
# Beside a signature, these say who signed and until when. They change whenever it is renewed.
_SIGNING = re.compile(
    r"s[eiprstv]|s[ers]t|ss|spr|sip|sdd|ses|sk[a-z]+|expires|policy|key-pair-id|\w+access(key)?id",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*):[^/\s]*@")
_PARAMETER = re.compile(r"(?<=[?&;])([^=&;\s]+)=[^&;\s'\")]*")


def is_secret(name: str) -> bool:
    """Whether a query parameter or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name))


def public_url(url: str) -> str:
    """The URL as written, less passwords and signatures. It is part of a file's identity."""
    if "://" not in url:
        return url
    base, _, query = _PASSWORD.sub(r"\1@", url).partition("?")
    pairs = [(unquote_plus(part.partition("=")[0]), part) for part in query.split("&") if part]
    signed = any(name.lower() in ("sig", "signature") for name, _ in pairs)
    kept = [
        p for name, p in pairs if not (is_secret(name) or (signed and _SIGNING.fullmatch(name)))
    ]
    return f"{base}?{'&'.join(kept)}" if kept else base


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given values, and whatever looks like a secret in a URL."""
    for secret in sorted(secrets, key=len, reverse=True):
        for form in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(form, "***")
    text = _PASSWORD.sub(r"\1:***@", text)
    return _PARAMETER.sub(lambda m: f"{m[1]}=***" if is_secret(m[1]) else m[0], text)


def scrub_error(error: BaseException, secrets: Iterable[str] = ()) -> None:
    """Mask secrets in an error and its causes, in place, keeping their tracebacks."""
    secrets = list(secrets)
    pending: list[BaseException | None] = [error]
    seen: set[int] = set()
    while pending:
        link = pending.pop()
        if link is None or id(link) in seen:
            continue
        seen.add(id(link))
        if (clean := scrub(str(link), secrets)) != str(link):
            link.args = (clean,)
        pending += [link.__cause__, link.__context__]
