"""Keeping secrets out of everything that ketl shows or stores."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, quote_plus, unquote, unquote_plus, urlsplit

_SECRET_NAME = re.compile(
    r"(^|[-_.])(key|sig|pwd|pass|auth|authorization|jwt|sas|code_verifier|odbc_connect)$"
    r"|(api|app|access|account|auth|private|subscription)key$"
    r"|token$|secret|passw|signature|credential|^x-(amz|goog)-",
    re.IGNORECASE,
)
# Beside a signature, these say who signed and until when. They change whenever it is renewed.
_SIGNING = re.compile(
    r"s[eiprstv]|s[ers]t|ss|spr|sip|sdd|ses|sk[a-z]+|expires|policy|key-pair-id|\w+access(key)?id",
    re.IGNORECASE,
)
# A user may be an email address. A password may hold a slash or a space, unless it reads as a port.
_PASSWORD = re.compile(r"(?<=://)([^/:?\[\s]*):(?:[^/\s]*|(?!\d+\W|[/\s{$])[^@\n]{1,256})@")
# Over HTTP, a user's name is often a token, with or without a password.
_WEB_USER = re.compile(r'(https?://)[^/?#\\\s"<>]*@', re.IGNORECASE)
_PARAMETER = re.compile(r"(?<=[?&;])([^=&;\s]+)=[^&;\s'\")]*")


def is_secret(name: str) -> bool:
    """Whether a query parameter or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name))


def public_url(url: str, *, keep_user: bool = False) -> str:
    """The URL as written, less passwords, signatures and the user of an HTTP URL.

    It is part of a file's identity. `keep_user` is for a URL that will only be hashed.
    """
    if "://" not in url:
        return url
    base, _, query = _PASSWORD.sub(lambda m: m[1] and f"{m[1]}@", url).partition("?")
    base = base if keep_user else without_web_users(base)
    pairs = [(unquote_plus(part.partition("=")[0]), part) for part in query.split("&") if part]
    signed = any(name.lower() in ("sig", "signature") for name, _ in pairs)
    kept = [
        p for name, p in pairs if not (is_secret(name) or (signed and _SIGNING.fullmatch(name)))
    ]
    return f"{base}?{'&'.join(kept)}" if kept else base


def without_web_users(text: str) -> str:
    return _WEB_USER.sub(r"\1", text)


def url_secrets(url: str) -> set[str]:
    """The values that `public_url` leaves out, where long enough to mask in any text."""
    if (public := public_url(url)) == url:
        return set()
    parts, kept = urlsplit(url), parse_qsl(urlsplit(public).query)
    hidden = [pair[1] for pair in parse_qsl(parts.query) if pair not in kept]
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    # Beside a real password, a short name is a word that a message may need.
    if _WEB_USER.match(url) and (len(password) < 6 or len(user) >= 16):
        hidden.append(user)
    return {text for text in (*hidden, password) if len(text) >= 6}


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given values, and whatever looks like a secret in a URL."""
    for secret in sorted(secrets, key=len, reverse=True):
        for form in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(form, "***")
    text = _WEB_USER.sub(r"\1***@", _PASSWORD.sub(r"\1:***@", text))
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
        if str(link) != clean:
            # OSError and CalledProcessError, for two, make their text from attributes.
            for name in ("strerror", "filename", "filename2", *vars(link)):
                text = str(getattr(link, name, ""))
                if name != "__notes__" and (masked := scrub(text, secrets)) != text:
                    setattr(link, name, masked)
        if hasattr(link, "__notes__"):
            link.__notes__ = [scrub(str(note), secrets) for note in link.__notes__]
        pending += [link.__cause__, link.__context__]
        pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
