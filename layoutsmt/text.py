"""Puts values into messages."""

QUOTE_CHARS = 60


def quote(value: object) -> str:
    """Shows a user's value in a message: escaped, and cut to fit a line."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"
    return text if len(text) <= QUOTE_CHARS else text[: QUOTE_CHARS - 4] + "..." + text[-1]


def counted(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{ending * (count != 1)}"


def printable(text: str) -> str:
    """Escapes control characters, as in a file's name: a terminal obeys and XML forbids them."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)
