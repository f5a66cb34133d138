import numpy as np

from tests.support.oracle import case, strings

TEXTS = strings([["Héllo wörld", " \t\x0bA\0B\x0c\r\n"], [b"\x80\xffZ\xe2\x82", "ΟΔΟΣ İ ß"]])
CUBE = strings(list("abcdefghijkl")).reshape(2, 3, 2)
LINES = strings(["", " ,a  b ,c, d ", "a b ", "a,,\0"])


def substr(text, pos, length, unit="BYTE", fails=False):
    arguments = {"input": strings(text), "pos": np.int64(pos), "len": np.int64(length)}
    return case("Substr", **arguments, unit=unit, fails=fails, id=f"{unit} {pos} {length}")


def reduce_join(axes, tensor=CUBE, **arguments):
    id = f"{tensor.shape} {axes}"
    return case("ReduceJoin", inputs=tensor, reduction_indices=np.int32(axes), id=id, **arguments)


def segment_join(tensor, ids, count, **expectations):
    arguments = {"inputs": tensor, "segment_ids": np.int32(ids), "num_segments": np.int32(count)}
    return case("UnsortedSegmentJoin", **arguments, separator="-", id=str(ids), **expectations)


def ngrams(splits, widths, pad, short=False, words="abcde", **expectations):
    return case(
        "StringNGrams",
        data=strings(list(words)),
        data_splits=np.int32(splits),
        separator="|",
        ngram_widths=widths,
        left_pad="<",
        right_pad=">",
        pad_width=pad,
        preserve_short_sequences=short,
        id=f"{splits} {widths} {pad}",
        **expectations,
    )


CASES = [
    *(case("StringLength", input=TEXTS, unit=unit, id=unit) for unit in ("BYTE", "UTF8_CHAR")),
    case("StringStrip", input=TEXTS),
    *(
        case(op, input=TEXTS, encoding=encoding, id=encoding)
        for op in ("StringLower", "StringUpper")
        for encoding in ("", "utf-8")
    ),
    case("StringLower", input=TEXTS, encoding="latin-1", fails=True, id="encoding"),
    substr(["héllo", "ab"], 2, 9),
    substr("héllo", [0, -2, 6, 1], [2, 1, 1, -1]),
    substr([["héllo"], ["wörld"]], [1, -4, 5, -1, 1], [2, 2, 1, 9, -1], "UTF8_CHAR"),
    substr(["héllo"], -2, -1, "UTF8_CHAR", fails=True),
    substr(["ab"], 3, 1, fails=True),
    substr(["ab"], -3, 1, fails=True),
    substr(["é"], 2, 1, "UTF8_CHAR", fails=True),
    substr(["ab"], [0], 1, fails=True),
    case("StringJoin", inputs=[TEXTS, strings("\0"), TEXTS], separator="é"),
    case("StringJoin", inputs=[strings("a"), strings("b")], id="scalars"),
    case("StringJoin", inputs=[TEXTS, TEXTS[0]], fails=True, id="no broadcasting"),
    *(reduce_join(axes, separator="-") for axes in (1, [0, 2], [-1, 0], [2, 1, 0], [])),
    reduce_join([0, -1], keep_dims=True),
    reduce_join([1], CUBE[:, :0]),
    reduce_join([3], fails=True),
    reduce_join([0, -3], fails=True),
    segment_join(CUBE, [[2, 0, 2], [0, 0, 3]], 5),
    segment_join(strings(["", "a", "", "b"]), [0, 0, 0, 0], 1),
    segment_join(CUBE[:0], [], 2),
    segment_join(CUBE, [0, -1], 2, fails=True),
    segment_join(CUBE, [0, 2], 2, fails=True),
    segment_join(CUBE, [0], 2, fails=True),
    *(
        case("StringSplit", input=LINES, delimiter=anyof, skip_empty=skip, id=f"{anyof!r} {skip}")
        for anyof in ("", ",", ", ")
        for skip in (True, False)
    ),
    *(
        case("StringSplitV2", input=LINES, sep=sep, maxsplit=most, id=f"{sep!r} {most}")
        for sep in ("", ", ")
        for most in (-1, 0, 1, 2)
    ),
    case("StringSplitV2", input=LINES[:0], sep="", id="no strings"),
    case("StringSplitV2", input=TEXTS, sep="", fails=True, id="matrix"),
    *(ngrams([0, 1, 1, 5], [1, 3, 2], pad) for pad in (-1, 0, 1, 5)),
    ngrams([0, 1, 1, 5], [4], 1, short=True),
    ngrams([0, 0], [2], -1, words=""),
    ngrams([0, 4], [2], 0, fails=True),
    ngrams([0, 5], [0], 0, fails=True),
]
