"""One spelling for each value: `7.0` is `7`, `1 Mar 2024` is `2024-03-01`, `?` is missing; `007` stays `007`.

The rules are RE2 rewrites, which Arrow and TensorFlow run alike. A missing value becomes the empty string.
"""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

Rewrites = list[tuple[str, str]]

_SPACE = r"[\s\x{A0}\x{FEFF}]"
# `NA` and `None` are left alone: they are Namibia and an answer as often as they are missing.
_MISSING = r"(?i)^(\?|null|nan|#?n/a|\\N)$"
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
    (_MISSING, ""),
    (r"^(-?(?:0|[1-9]\d*))\.0$", r"\1"),
    (r"(?i)^true$", "true"),
    (r"(?i)^false$", "false"),
]
_ANY_PLAIN = "|".join(f"(?:{pattern})" for pattern, _ in PLAIN_REWRITES)
_ANY_DATE = r"(?i)^(\d+(st|nd|rd|th)?[-/. ]\w+\.?[-/., ]+|[a-z]{3,9}\.? \d\d?(st|nd|rd|th)?,? )\d"


@cache
def date_rewrites(order: str | None) -> Rewrites:
    """Dates to ISO 8601. `order` is `day_first`, `month_first`, `text`, or None where it is not known."""
    if order == "text":
        return []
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
        (r"^(\d{4}-\d\d-\d\d)[ T](\d\d?:\d\d(?::\d\d)?)(?:\.0+)?(?:Z|\+00:?00| UTC)?$", r"\1 \2"),
        (r"^(\d{4}-\d\d-\d\d) 0?0:00(?::00)?$", r"\1"),
    ]


def respell(values: pa.Array, date_order: str | None = None) -> pa.Array:
    """`values` in their one spelling. Meant for a column's distinct values."""
    values = values.fill_null("")
    for trigger, rewrites in ((_ANY_PLAIN, PLAIN_REWRITES), (_ANY_DATE, date_rewrites(date_order))):
        affected = pc.match_substring_regex(values, trigger)
        if affected.true_count:
            rewritten = values.filter(affected)
            for pattern, replacement in rewrites:
                rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
            values = pc.replace_with_mask(values, affected, rewritten)
    return values
