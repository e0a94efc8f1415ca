"""A name or an expression as people write it."""

import unicodedata


def plain_text(text: str) -> str:
    """The value of a str enum, and each letter as Python's own parser would read it."""
    return unicodedata.normalize("NFKC", str.__str__(text))
