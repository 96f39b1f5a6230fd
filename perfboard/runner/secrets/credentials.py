"""Finds the credentials that a text gives away by its form, such as the password of a URL or a connection string.

No pattern here reads a part of the text more than a fixed number of times, so the work is linear in its length.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

# An ordinary word or number, like "shop", "SHOP", "ShopFront", "float32" or "8080". A random string rarely matches.
_WORD = re.compile(r"(?:[a-z]{1,15}|[A-Z]{1,15}|[a-z]{0,15}(?:[A-Z][a-z]{2,14}){1,4})\d{0,3}|\d{1,12}")
_ALPHANUMERIC = re.compile(r"[^\W_]+")
_RANDOM = 12  # a possible token counts as one if it has at least this many random characters

# Write `(?>(?:...)+)`, never `(?:...)++`: before Python 3.11.5, a possessive group with a lookahead matches wrongly.
_USER_AND_PASSWORD = re.compile(
    r"""://(?P<user>[^\s/:@"'<>\[]*+)(?::(?P<password>
        (?:(?!'[,:)\]}])[^\s/"<>])+            # up to the last @ before the path
        | (?!\d+[/?\#,'])(?>(?:(?!://)[^\s@"'<>])+)  # with a slash in it, unless it starts like a port
    ))?@""",
    re.VERBOSE,
)
PASSWORD_KEY = r"pass(?:word|wd|phrase)"
_TOKEN_KEY = r"token|secret|(?:api|access|account|secret)[_-]?key"
_ASSIGNMENT = re.compile(
    rf"""(?: (?P<password>{PASSWORD_KEY}|;\ ?pwd) | {_TOKEN_KEY} | &(?:x-amz-)?sig(?:nature)? )
    (?: (?:\\{{0,3}}["']:|\ ?=)\ ?b?(?P<quote>\\{{0,3}}["'])(?![\s,)])
            (?P<quoted>(?>(?:(?!(?P=quote))(?:\\.|.)){{1,1000}}))(?P=quote)
      | =(?P<bare> \{{[^{{}}\n]{{1,200}}\}}(?=;|$)                    # ODBC's quotes
                   # Without quotes, it ends at a space, the next setting, or the end of a string or a test's id.
               | (?>(?:(?!;[\w ]{{1,40}}=|&\w{{1,40}}=|;(?:\s|$)|\\?["'](?!\w)|(?<=[(\[])["']|\](?:\s|$|\#\d|::))\S)+)
                   (?:(?:\ [^\s;="']{{1,40}}+){{1,8}}(?=;))? ) )  # before a semicolon, it may have spaces
    """,
    re.VERBOSE | re.IGNORECASE,
)
# In these forms an ordinary word is more likely code or prose, so only a value with random characters counts.
_LOOSE_FORMS = (
    # A setting, a header or a flag: "password = ...", "X-Api-Key: ..." or "--token ...".
    re.compile(rf"(?i)(?:{PASSWORD_KEY}|{_TOKEN_KEY})(?: ?= |: | )([^\s\"'`,;()\[\]{{}}<>\\]++)(?![(\[])"),
    # The connection strings of Go's MySQL driver, and of Oracle.
    re.compile(r"(?<=\w):([^\s:@\"']++)@(?:tcp|unix)\("),
    re.compile(r"(?<=\w)/([^\s/@\"']++)@(?://)?[\w.-]++:\d{2,5}[/:]"),
)
_AUTHORIZATION = re.compile(r"B(?:asic|earer) ([\w.~+/-]{8,}+=*)")
_SECRET_FIELD = re.compile(f"(?:{PASSWORD_KEY}|pwd|{_TOKEN_KEY})$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?>(?:(?!-----)[\w\s+/=\\:,.-])+))-----END")
_WELL_KNOWN = re.compile(r"(?:pfb_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-)[\w-]{20,}")
_SLACK_WEBHOOK = re.compile(r"hooks\.slack\.com/(?:services|workflows|triggers)/(\w+/[\w/]{8,})")

# These stand where a value would: a mask, a switch, a template's field, or an argument in source code.
_PLACEHOLDER = re.compile(
    r"(?:\*\*\*|<[\w -]+>|True|False|None)(?!\w).*|\$?\{[A-Za-z_.]*(?:[\[(].*|\}\W*)|\$[A-Z_]+|%s|%\(\w+\)s"
)
_ARGUMENT = re.compile(r"[A-Za-z_.]+(?:[,)][,):]*|[(\[](?:[\w.]*[)\]][,):]*)?)")


def random_characters(text: str) -> int:
    """Counts the letters and digits that are not part of an ordinary word or number."""
    return sum(len(run) for run in _ALPHANUMERIC.findall(text) if not _WORD.fullmatch(run))


def is_credential(field: str, value: str) -> bool:
    """Returns whether a field is named like a password or a token, and its value is too random to be a label."""
    return bool(_SECRET_FIELD.search(field)) and random_characters(value) >= _RANDOM


def credentials(text: str, with_users: bool = False) -> Iterator[Span]:
    """Yields the place of each credential. `with_users` includes the user's name before a URL's password."""
    for found in _USER_AND_PASSWORD.finditer(text):
        if random_characters(found["user"]) >= _RANDOM:  # a token in the user's place
            yield found.span("user")
        if password := found["password"]:
            if with_users and (password == "***" or not _PLACEHOLDER.fullmatch(password)):
                yield found.start("user"), found.end("password")
            elif not _PLACEHOLDER.fullmatch(password):
                yield found.span("password")
    for found in _ASSIGNMENT.finditer(text):
        value = found["quoted"] or found["bare"]
        if _PLACEHOLDER.fullmatch(value) or (found["bare"] and _ARGUMENT.fullmatch(value)):
            continue
        if found["password"] or random_characters(value) >= _RANDOM:
            yield found.span("quoted" if found["quoted"] else "bare")
    for pattern in _AUTHORIZATION, *_LOOSE_FORMS:
        yield from (found.span(1) for found in pattern.finditer(text) if random_characters(found[1]) >= 8)
    yield from (found.span() for found in _WELL_KNOWN.finditer(text) if random_characters(found[0]) >= _RANDOM)
    for pattern in _PRIVATE_KEY, _SLACK_WEBHOOK:
        yield from (found.span(1) for found in pattern.finditer(text))
