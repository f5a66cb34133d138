from tests.support.oracle import case, strings

TEXTS = strings(["", "baac, a!", "é  a\n", b"\xffa\xc3", "x\0y [z] A_1"])
REPLACEMENTS = [
    (r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', ""),
    (r"[^a-z ]+", "_"),
    (r"[[:punct:]]", " "),
    (r"[a][c]", ""),
    (r"\s+", " "),
    (r"\W", ""),
    (r"\p{L}", r"<\0>"),
    (r"\p{L}", "_"),
    (r"a*", "-"),
    (r"", "."),
    (r"^|\b", "|"),
    (r"(a)|(b)", r"\2\\\1"),
    (r"(a)", r"\2"),
    (r"a", r"x\ny"),
]

CASES = [
    *(
        case(
            "StaticRegexReplace",
            input=TEXTS,
            pattern=pattern,
            rewrite=rewrite,
            replace_global=everywhere,
            id=f"{pattern} {rewrite} {everywhere}",
        )
        for pattern, rewrite in REPLACEMENTS
        for everywhere in (True, False)
    ),
    case("RegexReplace", input=TEXTS, pattern=strings("(?i)a+"), rewrite=strings("\0")),
    case("RegexReplace", input=TEXTS, pattern=strings("("), rewrite="", fails=True, id="invalid"),
    case("StaticRegexFullMatch", input=TEXTS, pattern=r"[^!]*"),
    case("RegexFullMatch", input=TEXTS, pattern=strings(r"|b.*")),
    case("RegexFullMatch", input=TEXTS, pattern=strings(r"(a)\1"), fails=True, id="backreference"),
]
