"""The text of a file that someone typed, however their editor saved it."""

import codecs

# What a copy from a web page or a word processor brings along.
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u2212": "-", "\u200b": None, "\ufeff": None})


def decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.translate(_LOOKALIKES)
