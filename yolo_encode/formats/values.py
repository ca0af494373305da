"""Numbers and flags as people and tools spell them, in either format."""

import math
import re
from typing import Any

from yolo_encode.formats.parsed import BadFile
from yolo_encode.support.text import quote

_FALSE = {"", "0", "false", "no", "n", "none", "null", "unspecified"}
_TRUE = {"1", "true", "yes", "y"}


def number(value: Any) -> float:
    """NaN for whatever is not a number."""
    try:
        return float(value)
    except (TypeError, OverflowError):
        return math.nan
    except ValueError:
        text = value.strip().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", text)  # a space between thousands
    if re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        return float(text)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise BadFile(
            f"the number {quote(text)} is ambiguous: "
            f"write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?", text):
        return float(text.replace(".", "").replace(",", "."))
    return math.nan


def flag(value: Any, what: str) -> bool:
    word = str(value).strip().lower()
    if word in _FALSE or word in _TRUE:
        return word in _TRUE
    if math.isnan(amount := number(value)):
        raise BadFile(f"{what} is {quote(value)}: write 0 or 1")
    return amount != 0
