import numpy as np

from tests.support.oracle import case, strings

FLOATS = ["  1 ", "+.5\n", "1.", "-1e-3", "1e999", "-Infinity", "nan", "16777217"]
NEAR_TIES = ["16777217.0000000001", "-16777218.9999999999", "16777217", "1.00000005960464477539063"]
REQUIRED = [np.int32([]), np.float32([]), strings([])]
OPTIONAL = [np.int64([7]), np.float64(0.5), strings(["none\0"])]


def number(texts, dtype, fails=False):
    arguments = {"string_tensor": strings(texts), "out_type": dtype}
    return case("StringToNumber", **arguments, fails=fails, id=f"{dtype} {texts}")


def csv(records, defaults, id, **arguments):
    return case("DecodeCSV", records=strings(records), record_defaults=defaults, id=id, **arguments)


CASES = [
    number(FLOATS, "float32"),
    number([*FLOATS, "-0x1A", "0x1.8p1", "NaN(1)"], "float64"),
    number([["-2147483648", " +010\t"]], "int32"),
    number("9223372036854775807", "int64"),
    number(["4294967295"], "uint32"),
    number(["18446744073709551615"], "uint64"),
    number([], "float32"),
    case(
        "StringToNumber",
        string_tensor=strings(NEAR_TIES),
        out_type="float32",
        tolerance=0,
        id="rounded once",
    ),
    csv(NEAR_TIES, [np.float32([])], "rounded once", tolerance=0),
    *(number([text], "float32", fails=True) for text in ("", "1_0", "1f", "0x", "1\0", "- 1")),
    *(number([text], "int32", fails=True) for text in ("2147483648", "1.0", "0x1", "1_0")),
    number(["-0"], "uint32", fails=True),
    csv([["1,2.5,a"], [' 2 ,"3","b,""c""\n"']], REQUIRED, "quotes"),
    csv([",,", '"",NA,NA', "1,2,\r\n3"], OPTIONAL, "defaults", na_value="NA"),
    csv('1|2|"a', REQUIRED, "no quoting", field_delim="|", use_quote_delim=False),
    csv(['x,1,y,2,z,"', "x,1,y,2,"], OPTIONAL, "chosen columns", select_cols=[1, 3, 4]),
    csv([], OPTIONAL, "no records"),
    csv(["1,,a"], REQUIRED, "required", fails=True),
    csv(["1,2"], REQUIRED, "too few", fails=True),
    csv(["1,2,a,"], REQUIRED, "too many", fails=True),
    csv(["1.5,2,a"], REQUIRED, "no integer", fails=True),
    csv(['1,2,a"b'], REQUIRED, "stray quote", fails=True),
    csv([""], OPTIONAL[:1], "empty record", fails=True),
    csv(["1"], [np.int32([1, 2])], "two defaults", fails=True),
]
