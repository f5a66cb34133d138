"""A record is read alike beside any others, however malformed they or it are."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput
from engine.ops.records.examples.merging import BYTES_MARKER
from tests.engine.ops.generated import runner
from tests.support import oracle
from tests.support.oracle import program, rng_for, strings

TEXT = {"text": tf.io.RaggedFeature(tf.string)}


def field(number, *parts):
    data = b"".join(parts)
    return bytes([number << 3 | 2, len(data)]) + data


def feature(*texts):
    return field(1, *(field(1, text) for text in texts))


def read_features(records):
    records.set_shape([None])
    return tf.io.parse_example(records, TEXT)["text"]


def read_lists(records):
    records.set_shape([None])
    return tf.io.parse_sequence_example(records, None, TEXT)[1]["text"].merge_dims(1, 2)


FORMS = [
    pytest.param(read_features, 1, feature, id="Example"),
    pytest.param(read_lists, 2, lambda *texts: field(1, feature(*texts)), id="SequenceExample"),
]


def rows(parse, records):
    values, splits = parse(records)
    return [part.tolist() for part in np.split(values, splits[1:-1])]


@pytest.mark.parametrize(("read", "section", "value"), FORMS)
def test_entries_that_make_up_for_each_other(read, section, value):
    parse, rng = runner(read, strings([b""])), rng_for("entries")
    pieces = [field(1, key) for key in (b"text", BYTES_MARKER)]
    pieces += [field(2, data) for data in (value(b"planted", BYTES_MARKER), BYTES_MARKER)]
    entries = [field(1, *chosen) for n in range(4) for chosen in product(pieces, repeat=n)]
    good = field(section, field(1, field(1, b"text"), field(2, value(b"private"))))

    def record():
        return field(section, *(entries[i] for i in rng.integers(21, size=rng.integers(3))))

    def alone(item):
        try:
            return rows(parse, [item])[0]
        except InvalidInput:
            return None

    whole = [field(section, entry) for entry in entries]
    batches = [[record(), good, record()] for _ in range(600)]
    batches += [[first, good, last] for first, last in product(whole[:5], whole)]
    answered = 0
    for batch in batches:
        wanted = list(map(alone, batch))
        if None in wanted:
            with pytest.raises(InvalidInput, match=rf"[Ee]xample {wanted.index(None)}|xample 2"):
                parse(batch)
        else:
            assert rows(parse, batch) == wanted
            assert wanted[1] == [b"private"]
            answered += 1
    assert answered > 50


@pytest.mark.parametrize(("read", "section", "value"), FORMS)
def test_a_batch_that_is_balanced_only_as_a_whole_is_refused(read, section, value):
    records = [
        field(section, field(1, field(1, b"unused")), field(1, field(1, b"text"))),
        field(section, field(1, field(1, b"text"), field(2, value(b"private")))),
        field(section, field(1, field(2, value(b"planted"))), field(1, field(2, BYTES_MARKER))),
    ]
    oracle.check(program(read, strings(records), fails=True))
