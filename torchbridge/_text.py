"""A name or an expression as people write it."""


def plain_text(text: str) -> str:
    """The value of a str enum, and each letter as Python's own parser would read it."""
    import unicodedata  # A program that makes only views need not load it.

    return unicodedata.normalize("NFKC", str.__str__(text))
