from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.oracle import floats, program, strings

raw = tf.raw_ops
WORDS = strings(["a", "", "b\0", "é"])
QUERY = strings([["b\0", "b"], ["", "zz"]])
IDS = np.int64([7, -2, 2**60, 0])
MISSING = np.int64(-1)
VOCABULARY = Path(__file__).with_name("vocabulary.tsv")


def at_load(operation):
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, operation)


def by_key(keys, values):
    """Export gives entries in no fixed order."""
    return sorted(zip(keys.tolist(), values.tolist(), strict=True))


def same_entries(got, want):
    assert [part.dtype for part in got] == [part.dtype for part in want]
    assert by_key(*got) == by_key(*want)


def typed(keys, values):
    return {"key_dtype": tf.constant(keys).dtype, "value_dtype": tf.constant(values).dtype}


def static(keys, values, query, default, fill="LookupTableImportV2", version="V2", **expectations):
    ops = [f"HashTable{version}", fill, f"LookupTableFind{version}", f"LookupTableSize{version}"]
    create, initialise, find, size = (getattr(raw, op) for op in ops)

    def build(query):
        table = create(**typed(keys, values))
        at_load(initialise(table_handle=table, keys=tf.constant(keys), values=tf.constant(values)))
        found = find(table_handle=table, keys=query, default_value=tf.constant(default))
        return found, size(table_handle=table)

    return program(build, query, ops=ops, **expectations)


def mutable(create, keys, values, query, default, version="V2", attrs=(), **expectations):
    ops = [create, f"LookupTableInsert{version}", f"LookupTableFind{version}"]

    def build(keys, values, query, default):
        dtypes = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
        if "Dense" in create:
            del dtypes["key_dtype"]
        table = getattr(raw, create)(**dtypes, **dict(attrs))
        done = getattr(raw, ops[1])(table_handle=table, keys=keys, values=values)
        if version:
            with tf.control_dependencies([done]):
                done = raw.LookupTableRemoveV2(table_handle=table, keys=keys[:1])
        with tf.control_dependencies([done]):
            found = getattr(raw, ops[2])(table_handle=table, keys=query, default_value=default)
            return found, getattr(raw, f"LookupTableSize{version}")(table_handle=table)

    removal = ["LookupTableRemoveV2"] if version else []
    return program(build, keys, values, query, default, ops=ops + removal, **expectations)


def exported(create, version, values, **attrs):
    def build(keys, values):
        table = getattr(raw, create)(key_dtype=keys.dtype, value_dtype=values.dtype, **attrs)
        load = getattr(raw, f"LookupTableImport{version}")
        with tf.control_dependencies([load(table_handle=table, keys=keys, values=values)]):
            export = getattr(raw, f"LookupTableExport{version}")
            return export(table_handle=table, Tkeys=keys.dtype, Tvalues=values.dtype)

    ops = [create, f"LookupTableImport{version}", f"LookupTableExport{version}"]
    return program(build, WORDS, values, ops=ops, compare=same_entries)


def from_file(query, default, id, version="V2", path=VOCABULARY, fails=False, **attrs):
    op = f"InitializeTableFromTextFile{version}"

    def build(query):
        table = getattr(raw, f"HashTable{version}")(
            key_dtype=query.dtype, value_dtype=tf.constant(default).dtype
        )
        at_load(getattr(raw, op)(table_handle=table, filename=str(path), **attrs))
        find = getattr(raw, f"LookupTableFind{version}")
        return find(table_handle=table, keys=query, default_value=default)

    return program(build, query, ops=[op], id=id, fails=fails, directory=path.parent)


def two_tables(query, **attrs):
    tables = [raw.HashTableV2(**typed(WORDS, IDS), **attrs) for _ in range(2)]
    at_load(raw.LookupTableImportV2(table_handle=tables[0], keys=WORDS, values=IDS))
    return raw.LookupTableFindV2(table_handle=tables[1], keys=query, default_value=MISSING)


def restored_buckets(query):
    table = raw.MutableDenseHashTableV2(empty_key="", deleted_key="gone", value_dtype=tf.int64)
    # With one key in every bucket but the last, TensorFlow's probing finds them wherever they are.
    buckets = strings([["a"], ["gone"], ["b"], ["c"]])
    keys, values = (tf.compat.v1.placeholder_with_default(x, None) for x in (buckets, IDS[:, None]))
    at_load(raw.LookupTableImportV2(table_handle=table, keys=keys, values=values))
    found = raw.LookupTableFindV2(table_handle=table, keys=query, default_value=MISSING)
    return found, raw.LookupTableSizeV2(table_handle=table)


VECTORS = floats(4, 3)
PAIRS = np.int64([[1, 2], [2, 1], [3, 3], [0, 1]])
SCALAR_KEYS = {"empty_key": np.int64(-9), "deleted_key": np.int64(-8)}
PAIR_KEYS = {"empty_key": np.int64([0, 0]), "deleted_key": np.int64([9, 9]), "value_shape": [3]}
NAMES = strings(["apple", "fig tree", "pear", "apple\t10\t0.5", "none"])

CASES = [
    static(WORDS, IDS, QUERY, MISSING),
    static(WORDS, IDS, QUERY, MISSING, "InitializeTable", ""),
    static(IDS, WORDS, np.int64([2**60, 1]), b"?\0", "InitializeTableV2"),
    static(np.int32([1, 2]), np.float32([0.1, np.nan]), np.int32(2), np.float32(3), id="scalar"),
    static(WORDS, IDS > 0, QUERY[:0], False, id="no keys asked"),
    static(WORDS, IDS, QUERY, np.int64([[1, 2], [3, 4]]), id="a default for each key"),
    static(strings(["a", "a"]), IDS[[0, 0]], QUERY, MISSING, id="repeated entry"),
    static(strings(["a", "a"]), IDS[:2], QUERY, MISSING, fails=True, id="conflicting entries"),
    static(IDS[:0], IDS[:0], IDS, MISSING, fails=True, id="empty"),
    static(WORDS, IDS, IDS, MISSING, fails=True, id="key dtype"),
    program(two_tables, QUERY, id="tables with no name are apart", fails=True),
    program(lambda q: two_tables(q, shared_name="t"), QUERY, id="tables share by name"),
    *(
        mutable(f"MutableHashTable{version}", WORDS, IDS, QUERY, MISSING, version)
        for version in ("", "V2")
    ),
    mutable("MutableHashTableV2", WORDS, IDS, QUERY, PAIRS[:2], id="a default for each key"),
    mutable("MutableHashTableV2", IDS[[0, 1, 1]], WORDS[:3], IDS, strings("?"), id="last wins"),
    mutable("MutableHashTableV2", WORDS, IDS[:3], QUERY, MISSING, fails=True, id="few values"),
    mutable("MutableHashTableV2", WORDS, IDS, QUERY, IDS, fails=True, id="default shape"),
    mutable("AnonymousMutableHashTable", IDS, floats(4), IDS, np.float32(9)),
    *(
        mutable(create, WORDS, VECTORS, QUERY, default, version, {"value_shape": [3]})
        for create, version, default in [
            ("MutableHashTableOfTensors", "", floats(3)),
            ("MutableHashTableOfTensorsV2", "V2", floats(2, 2, 3)),
            ("AnonymousMutableHashTableOfTensors", "V2", floats(3)),
        ]
    ),
    mutable("MutableDenseHashTableV2", IDS, floats(4), IDS, np.float32(1), attrs=SCALAR_KEYS),
    mutable("AnonymousMutableDenseHashTable", PAIRS, VECTORS, PAIRS, floats(3), attrs=PAIR_KEYS),
    *(
        mutable("MutableDenseHashTableV2", IDS, IDS, keys, MISSING, "V2", SCALAR_KEYS, **expected)
        for keys, expected in [
            (np.int64([-9]), {"fails": True, "id": "empty key"}),
            (np.int64([-8]), {"fails": True, "id": "deleted key"}),
            (PAIRS, {"fails": True, "id": "matrix"}),
        ]
    ),
    program(restored_buckets, strings(["c", "a"]), id="dense table from its buckets"),
    exported("MutableHashTable", "", IDS),
    exported("MutableHashTableOfTensorsV2", "V2", VECTORS, value_shape=[3]),
    exported("AnonymousHashTable", "V2", WORDS),
    from_file(NAMES, MISSING, "whole line", key_index=-2, value_index=-1),
    from_file(NAMES, MISSING, "old", "", key_index=0, value_index=-1, offset=5),
    from_file(NAMES, MISSING, "first lines", key_index=0, value_index=1, vocab_size=2, offset=1),
    from_file(NAMES, np.int32(-1), "int32", key_index=0, value_index=1, offset=1),
    from_file(NAMES, np.float32(-1), "floats", key_index=0, value_index=2),
    from_file(np.int64([0, 2, 3]), "?", "reverse", key_index=-1, value_index=0, delimiter=" "),
    from_file(NAMES, MISSING, "short", fails=True, key_index=0, value_index=1, vocab_size=4),
    from_file(NAMES, MISSING, "no column", fails=True, key_index=0, value_index=3),
    from_file(NAMES, MISSING, "no integer", fails=True, key_index=0, value_index=2),
]
