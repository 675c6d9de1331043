"""What a price with a currency may look like, in a request and in a file.

`price_or_none` applies these patterns to one text, and `logs/sql.py` hands them to DuckDB for a column. So they use
only what Python's `re` and DuckDB's RE2 share.
"""

import re

# Not any three capitals, which would make a price of `SKU 12`.
_CODES = """AED ALL AMD ARS AUD AZN BAM BDT BGN BHD BOB BRL BYN CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP ETB EUR GBP
    GEL GHS GTQ HKD HNL HUF IDR ILS INR IQD ISK JMD JOD JPY KES KGS KHR KRW KWD KZT LBP LKR MAD MDL MKD MMK MNT MUR MXN
    MYR MZN NGN NIO NOK NPR NZD OMR PAB PEN PHP PKR PLN PYG QAR RON RSD RUB SAR SEK SGD THB TND TRY TWD TZS UAH UGX USD
    UYU UZS VES VND XAF XOF ZAR ZMW"""
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPING = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
CURRENCY = rf"(?:{'|'.join(_CODES.split())}|[A-Z]{{0,3}}[$¥]|[€£￥₹₩₽₺₴₪₫฿₱₦円元]|[Kk]r\.?|zł|Kč|Ft|lei|Rs\.?|Rp|RM)"


def _priced(amount: str) -> str:
    gap = f"[{_SPACES}]?"
    return f"{gap}(?:-?{CURRENCY}{gap}(?:{amount})|{CURRENCY}{gap}-(?:{amount})|-?(?:{amount}){gap}{CURRENCY}){gap}"


# `1.234 €` fits neither: it is a thousand times as much in one country as in the next. `$1,234` has one usual meaning.
_WITH_POINT = _priced(
    rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[,{_GROUPING}][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    r"(?:\.[0-9]{1,2}|\.[0-9]{4,})?|0\.[0-9]{3}"
)
_WITH_COMMA = _priced(
    rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[.{_GROUPING}][0-9]{{3}})+),[0-9]{{1,2}}|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}}){{2,}}"
)
# Each with what to take out of it, so that a number is left.
FORMS = [(_WITH_POINT, f"{CURRENCY}|[^0-9.-]"), (_WITH_COMMA, "[^0-9,-]")]
LONGEST = 40  # in characters
# Every attribute's text is tested, and this rules most out at once.
_SHAPE = re.compile(rf"[^0-9]{{0,8}}+[0-9][0-9.,{_GROUPING}]*+[^0-9]{{0,8}}")
_FORMS = [(re.compile(form), re.compile(beside)) for form, beside in FORMS]


def price_or_none(text: str) -> float | None:
    """The amount of a text such as `5.00 USD`, `$1,200` or `12,50 €`."""
    if len(text) <= LONGEST and _SHAPE.fullmatch(text):
        for form, beside in _FORMS:
            if form.fullmatch(text):
                return float(beside.sub("", text).replace(",", "."))
    return None
