"""One spelling for each value: `7.0` is `7`, `1 Mar 2024` is `2024-03-01`, `?` is missing; `007` stays `007`.

The rules are RE2 rewrites, which Arrow and TensorFlow run alike. A missing value becomes the empty string.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, reduce

import pyarrow as pa
import pyarrow.compute as pc

Rewrites = list[tuple[str, str]]
Change = Callable[[pa.Array], pa.Array]

_SPACE = r"[\s\x00\x{A0}\x{200B}\x{3000}\x{FEFF}]"
# `NA` and `None` are left alone: they are Namibia and an answer as often as they are missing.
MISSING = r"(?i)^(\?|null|nan|#?n/a|\\N)$"
_TIME = r"([ T]\d\d?:.*)?$"
_DAY, _MONTH = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_MONTH_NAMES = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?", "aug(?:ust)?"),
    *("sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)

SLASH_DATE = rf"^{_DAY}(?:/{_DAY}/(?:\d\d|\d{{4}})|-{_DAY}-\d{{4}}){_TIME}"
"""A date that cannot be read without knowing whether the day or the month comes first."""

PLAIN_REWRITES: Rewrites = [
    (rf"^{_SPACE}+|{_SPACE}+$", ""),
    (MISSING, ""),
    (r"^(-?(?:0|[1-9]\d*))\.0$", r"\1"),
    (r"(?i)^true$", "true"),
    (r"(?i)^false$", "false"),
]
# Accents, Hangul vowels and kana marks that stand apart from their letter, as macOS may save them.
_DECOMPOSED = r"[\x{300}-\x{36F}\x{1161}-\x{11FF}\x{3099}\x{309A}]"
_ANY_PLAIN = "|".join([_DECOMPOSED, *(f"(?:{pattern})" for pattern, _ in PLAIN_REWRITES)])
_ANY_DATE = r"(?i)^(\d+(st|nd|rd|th)?[-/. ]\w+\.?[-/., ]+|[a-z]{3,9}\.? \d\d?(st|nd|rd|th)?,? )\d"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_MINUTES, _GAP = r"(:\d\d(?::\d\d)?)", r"[ \x{202F}]?"

_TO_24_HOURS: Rewrites = [
    (rf"(?i)^({_ISO_DATE}) 12{_MINUTES}{_GAP}am$", r"\1 00\2"),
    *((rf"(?i)^({_ISO_DATE}) 0?{hour}{_MINUTES}{_GAP}pm$", rf"\1 {hour + 12}\2") for hour in range(1, 12)),
    (rf"(?i)^({_ISO_DATE} (?:0?\d|1[0-2]){_MINUTES}){_GAP}[ap]m$", r"\1"),
]
_ONE_CLOCK: Rewrites = [
    (rf"^({_ISO_DATE})[ T](\d\d?{_MINUTES})(?:\.0+)?(?:Z|\+00:?00| UTC)?$", r"\1 \2"),
    (rf"^({_ISO_DATE}) (\d:)", r"\1 0\2"),
    (rf"^({_ISO_DATE} \d\d:\d\d)$", r"\1:00"),
    (rf"^({_ISO_DATE}) 00:00:00$", r"\1"),
]


def plain_name(name: str) -> str:
    """A column name without what people vary: letter case, and spaces or dashes for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').casefold())


def date_order(cells: set[str]) -> str | None:
    dates = [re.split("[/-]", cell) for cell in cells if re.match(SLASH_DATE, cell)]
    day_first, month_first = (any(int(date[place]) > 12 for date in dates) for place in (0, 1))
    return None if day_first == month_first else "day_first" if day_first else "month_first"


def date_rewrites(order: str | None) -> Rewrites:
    """Dates to ISO 8601. `order` is `day_first`, `month_first`, `text`, or None where it is not known."""
    return [] if order == "text" else [*_to_iso_date(order), *_TO_24_HOURS, *_ONE_CLOCK]


def respell(values: pa.Array, date_order: str | None = None) -> pa.Array:
    """`values` in their one spelling. Meant for a column's distinct values.

    A rewrite is a pass over its input, so each group of them sees only the values that it might change.
    """

    def plain(affected: pa.Array) -> pa.Array:
        return rewritten(PLAIN_REWRITES)(_where(affected, _DECOMPOSED, _composed))

    def dates(affected: pa.Array) -> pa.Array:
        affected = _where(affected, f"^{_ISO_DATE}", rewritten(_to_iso_date(date_order)), matching=False)
        affected = _where(affected, "[mM]$", rewritten(_TO_24_HOURS))
        return _where(affected, ":", rewritten(_ONE_CLOCK))

    values = _where(values.fill_null(""), _ANY_PLAIN, plain)
    return values if date_order == "text" else _where(values, _ANY_DATE, dates)


def _where(values: pa.Array, pattern: str, change: Change, matching: bool = True) -> pa.Array:
    found = pc.match_substring_regex(values, pattern)
    affected = found if matching else pc.invert(found)
    if not affected.true_count:
        return values
    return pc.replace_with_mask(values, affected, change(values.filter(affected)))


def rewritten(rewrites: Rewrites) -> Change:
    return lambda values: reduce(lambda text, rule: pc.replace_substring_regex(text, *rule), rewrites, values)


def _composed(values: pa.Array) -> pa.Array:
    """Arrow's own NFC leaves letters decomposed. TensorFlow has none, so the SavedModel expects NFC."""
    return pa.array([unicodedata.normalize("NFC", value) for value in values.to_pylist()], values.type)


@cache
def _to_iso_date(order: str | None) -> Rewrites:
    rewrites = [
        (rf"^(\d{{4}})[/.]{_MONTH}[/.]{_DAY}{_TIME}", r"\1-\2-\3\4"),
        (rf"^{_DAY}\.{_MONTH}\.(\d{{4}}){_TIME}", r"\3-\2-\1\4"),
    ]
    for number, name in enumerate(_MONTH_NAMES, start=1):
        day = rf"{_DAY}(?:st|nd|rd|th)?"
        rewrites += [
            (rf"(?i)^{day}[- ]{name}\.?,?[- ](\d{{4}}){_TIME}", rf"\2-{number}-\1\3"),
            (rf"(?i)^{day}-{name}-(\d\d){_TIME}", rf"20\2-{number}-\1\3"),
            (rf"(?i)^{name}\.? {day},? (\d{{4}}){_TIME}", rf"\2-{number}-\1\3"),
        ]
    if order:
        first, second, iso = (
            (_DAY, _MONTH, r"\3-\2-\1\4") if order == "day_first" else (_MONTH, _DAY, r"\3-\1-\2\4")
        )
        rewrites += [
            (rf"^{first}[/-]{second}[/-](\d{{4}}){_TIME}", iso),
            (rf"^{first}/{second}/(\d\d){_TIME}", "20" + iso),
        ]
    return [
        *rewrites,
        (rf"^(\d{{4}})-(\d)-(\d\d?){_TIME}", r"\1-0\2-\3\4"),
        (rf"^(\d{{4}}-\d\d)-(\d){_TIME}", r"\1-0\2\3"),
    ]
