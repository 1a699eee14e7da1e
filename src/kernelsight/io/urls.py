"""URLs as people type them, and as they may be shown."""

import re
from dataclasses import dataclass, field
from string import punctuation
from urllib.parse import quote

from kernelsight.errors import InputError

SCHEMES = ("rtsp", "rtsps", "http", "https")

_HIDDEN = "***"
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+)://(.*?)\s*", re.IGNORECASE | re.DOTALL)
_MISTYPED_SCHEME = re.compile(r"(\s*(rtsp|http)s?:?/+)?", re.IGNORECASE)
_NUMERIC_HOST = re.compile(r"(\d+(\.\d+){3}|\[[\da-f:.]+\]|localhost)(:\d+)?([/?]|$)", re.IGNORECASE)
_DOTTED_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?]|$)")
# Cameras have too many names for a password to list, so these are the parameters that are not one.
_HARMLESS = "action|camera|channel|chn|fps|profile|resolution|src|stream|subtype"
_HARMLESS_PAIR = re.compile(rf"[&;_](?:{_HARMLESS})=[a-z\d.-]*(?=$|[&;_?])", re.IGNORECASE)
_OTHER_KEY = re.compile(rf"(?<![a-z])(?!(?:{_HARMLESS})=)[a-z]*=|\?(?=[^=]+$)", re.IGNORECASE)
_LIKE_URL = re.compile(r"^(?![a-z]:[\\/]).*:.*@|\?.*=|(pass|pwd|token)\w*=", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Url:
    """`name` is for showing, and `target`, with its secrets, for FFmpeg alone."""

    name: str
    target: str = field(repr=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def parse(cls, text: str) -> "Url":
        name, match = hide_secrets(text), _URL.fullmatch(text)
        if not match or (scheme := match[1].lower()) not in SCHEMES:
            starts = ", ".join(f"{scheme}://" for scheme in SCHEMES)
            raise InputError(f"{name} cannot be played. Give a path, or a URL that starts with {starts}.")
        host = _host_start(match[2])
        login = re.sub(r"%(?![\da-fA-F]{2})", "%25", match[2][: max(host - 1, 0)])
        place, equals, values = match[2][host:].partition("=")
        login = quote(login, safe=":%!$&'()*,;=", errors="surrogateescape")
        rest = quote(place + equals + values.replace("#", "%23"), punctuation, errors="surrogateescape")
        return cls(name, f"{scheme}://{login}{'@' * bool(login)}{rest}")


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(_URL.fullmatch(text))


def hide_secrets(text: str) -> str:
    """A URL, even a mistyped one, without its login and parameter values. A plain path stays as it is."""
    if match := _URL.fullmatch(text):
        scheme, rest = f"{match[1].lower()}://", match[2]
    elif _LIKE_URL.search(text) and (match := _MISTYPED_SCHEME.match(text)):
        scheme, rest = match[0], text[match.end() :]
    else:
        return text
    host = _host_start(rest)
    doubtful = re.search(":.*@", rest, re.DOTALL) or scheme[:-3] not in SCHEMES
    if doubtful and not _NUMERIC_HOST.match(rest, host):
        host = rest.rfind("@") + 1  # in doubt, hide what either reading takes for a secret
        if (key := _OTHER_KEY.search(rest)) and "/" in rest[: key.start()] and key.end() < host:
            return scheme + _HIDDEN
    shown = rest[host:]
    if key := _OTHER_KEY.search(shown):
        shown = shown[: key.end()] + _HIDDEN + "".join(_HARMLESS_PAIR.findall(shown, key.end()))
    return scheme + f"{_HIDDEN}@" * bool(host) + shown


def _host_start(rest: str) -> int:
    """Where the host begins in what follows `://`. A password may hold a raw @, /, ? or #."""
    authority = re.split("[/?#]", rest)[0]
    by_standard, by_last = authority.rfind("@") + 1, rest.rfind("@") + 1
    if ":" not in authority:
        return by_standard
    for host in _NUMERIC_HOST, _DOTTED_HOST:
        for start in by_standard, by_last:
            if host.match(rest, start):
                return start
    return by_last
