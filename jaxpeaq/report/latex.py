"""LaTeX formatting."""

import re
import unicodedata

_REPLACEMENTS = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    # After a row's line break, a bracket or an asterisk would be read as an argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"{`}"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{"–": "{--}", "—": "{---}", "’": "'", "‘": "{`}", "“": "{``}", "”": "{''}", "×": r"$\times$", "±": r"$\pm$"},
}
_ACCENT_COMMANDS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_REPLACEMENTS |= {
    letter: rf"$\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def escape_latex(text: str) -> str:
    """Escapes text, so that it compiles with any engine and no package.

    Args:
        text: a user-supplied name.

    Returns:
        ASCII. A character that LaTeX's default fonts lack is replaced by its code point, as in U+97F3.
    """
    parts = re.split(r"(?<=-)(?=-)", unicodedata.normalize("NFKC", text))  # TeX would join hyphens into a dash.
    return "{}".join("".join(map(_escape_character, part)) for part in parts)


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if character.isascii():
        return character if character.isprintable() else " "
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENT_COMMANDS:
        return rf"\{_ACCENT_COMMANDS[accents[0]]}{{{letter}}}"
    return f"{{[U+{ord(character):04X}]}}"
