"""Parses dates as tools and spreadsheets write them. A date without a time zone is in UTC on every machine."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import cast

SPREADSHEET_DAYS = range(30_000, 60_000)  # a spreadsheet's days, from 1982 to 2064
_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_NUMERIC = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)\b")
# Abbreviations that have one meaning in practice; IST and CST do not.
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "EST": -5, "EDT": -4}
_ZONE_HOURS |= {"CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


def to_utc(date: datetime) -> datetime:
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)


def read_date(given: object, day_first: bool | None = None) -> datetime | None:
    """Returns the date in a text, a spreadsheet's serial number, or a Unix time in s, ms, µs or ns.

    An empty value gives None. Raises ValueError for one that is incomplete or ambiguous, and never guesses.
    """
    if given is None or not (text := str(given).strip()):
        return None
    try:
        return to_utc(_parse_number(text) or _parse_text(text, day_first))
    except OverflowError:
        raise ValueError(f"the date {text[:60]!r} is out of range") from None


def is_day_first(dates: Iterable[str]) -> bool | None:
    """Says whether the day comes before the month, by the first date that shows it. Returns None if none does."""
    for found in filter(None, map(_NUMERIC.match, dates)):
        if found[2] == "." or max(int(found[1]), int(found[3])) > 12:
            return int(found[3]) <= 12
    return None


def _parse_number(text: str) -> datetime | None:
    """Reads a serial number or a Unix time. Returns None for anything else, such as 20260131."""
    if not re.fullmatch(r"\d{5,20}([.,]\d+)?", text) or re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        return None
    if int(number := float(text.replace(",", "."))) in SPREADSHEET_DAYS:
        return _DAY_ZERO + timedelta(seconds=round(number * 86400))
    if number < 1e8:
        raise ValueError(f"{text} is not a date")
    while number > 1e11:
        number /= 1000
    return datetime.fromtimestamp(number, UTC)


def _parse_text(text: str, day_first: bool | None) -> datetime:
    """Reads ISO 8601 or, through dateutil, any other spelling of a whole date."""
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil import parser

    if (numeric := _NUMERIC.match(text)) and day_first is None:
        day_first = is_day_first([text])
        if day_first is None and int(numeric[1]) != int(numeric[3]):
            raise ValueError(f"{text[:60]} may have the day or the month first; give --day-first or --month-first")
    # dateutil gives GMT+1 the opposite sign, as POSIX does, and takes the dash in 2015/03/17-18:40 for an offset's.
    cleaned = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|(?<=/\d\d)-(?=\d\d:)", " ", text[:100])
    try:
        # It fills in what is missing from its default, so a whole date is one that no default changes.
        one, other = (
            parser.parse(cleaned, default=datetime(*day), dayfirst=bool(numeric and day_first), tzinfos=_offset)
            for day in ((2000, 1, 1), (2004, 3, 2))
        )
    except (parser.ParserError, ArithmeticError):
        raise ValueError(f"{text[:60]!r} is not a date") from None
    if one != other or len(text) > 100:
        raise ValueError(f"{text[:60]!r} is not a whole date")
    if numeric and one.day != int(numeric[1 if day_first else 3]):
        raise ValueError(f"{text} does not have the {'day' if day_first else 'month'} first, as the other dates do")
    return cast(datetime, one)


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Gives dateutil a time zone's offset in seconds. On its own it would ignore a name that it does not know."""
    if seconds is None and name and name not in _ZONE_HOURS:
        raise ValueError(f"the time zone {name} is unknown or ambiguous; write it as an offset, such as +05:30")
    return _ZONE_HOURS[name] * 3600 if seconds is None and name else seconds
