import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.engine.ops.cases.parse_example import RECORDS
from tests.support.oracle import case, strings

SCHEMA = text_format.Parse(
    """file { name: "item.proto" package: "shop"
      message_type { name: "Item"
        field { name: "id" number: 1 type: TYPE_SINT64 label: LABEL_OPTIONAL default_value: "-7" }
        field { name: "tags" number: 2 type: TYPE_STRING label: LABEL_REPEATED }
        field { name: "sizes" number: 3 type: TYPE_FLOAT label: LABEL_REPEATED
                options { packed: true } }
        field { name: "part" number: 4 type: TYPE_MESSAGE label: LABEL_OPTIONAL
                type_name: ".shop.Item" }
        field { name: "hash" number: 5 type: TYPE_FIXED64 label: LABEL_OPTIONAL }
        field { name: "kind" number: 6 type: TYPE_ENUM label: LABEL_OPTIONAL
                type_name: ".shop.Kind" }
        field { name: "new" number: 7 type: TYPE_BOOL label: LABEL_OPTIONAL }
        field { name: "unit" number: 8 type: TYPE_STRING label: LABEL_OPTIONAL default_value: "kg" }
      }
      enum_type { name: "Kind" value { name: "A" number: 0 } value { name: "B" number: 2 } } }""",
    descriptor_pb2.FileDescriptorSet(),
)
Item = message_factory.GetMessageClass(
    descriptor_pool.DescriptorPool()
    .AddSerializedFile(SCHEMA.file[0].SerializeToString())
    .message_types_by_name["Item"]
)
SOURCE = {
    "message_type": "shop.Item",
    "descriptor_source": b"bytes://" + SCHEMA.SerializeToString(),
}
FIELDS = {
    "tags": tf.string,
    "id": tf.int64,
    "sizes": tf.float32,
    "part": tf.string,
    "hash": tf.uint64,
    "kind": tf.int32,
    "new": tf.bool,
    "unit": tf.string,
}
FULL = Item(
    id=0, tags=["a", "é"], sizes=[1, 2.5, 3], part={"id": 1}, hash=2**64 - 2, kind=2, new=True
)
MESSAGES = [FULL.SerializeToString(), b"", Item(id=4, tags=["z"], unit="g").SerializeToString()]


def decoded(messages, id, fields=FIELDS, **more):
    named = {"field_names": list(fields), "output_types": list(fields.values())}
    return case("DecodeProtoV2", bytes=strings(messages), id=id, **named, **(SOURCE | more))


def same_messages(got, want):
    assert got[0].shape == want[0].shape
    assert list(map(Item.FromString, got[0].flat)) == list(map(Item.FromString, want[0].flat))


def encoded(sizes, id, **expectations):
    values = [
        strings([["a", "b"], ["c", ""]]),
        np.int64([[-3], [9]]),
        np.float32([[1, 2], [3, 4]]),
        np.uint64([[2**64 - 2], [1]]),
    ]
    named = {"field_names": ["tags", "id", "sizes", "hash"], **SOURCE}
    return case("EncodeProto", sizes=np.int32(sizes), values=values, id=id, **named, **expectations)


CASES = [
    decoded(MESSAGES, "every kind"),
    decoded(MESSAGES[0], "scalar"),
    decoded([MESSAGES, MESSAGES], "matrix", sanitize=True),
    decoded([MESSAGES[0] + MESSAGES[2]], "the later value wins"),
    decoded([str(FULL)], "text", message_format="text"),
    decoded([MESSAGES[0][:-1]], "cut short", fails=True),
    decoded(MESSAGES, "no such field", {"price": tf.float32}, fails=True),
    decoded(
        RECORDS,
        "built in",
        {"features": tf.string},
        message_type="tensorflow.Example",
        descriptor_source="local://",
    ),
    encoded([[2, 1, 2, 1], [1, 0, 0, 0]], "", compare=same_messages),
    encoded([[3, 1, 2, 1], [1, 0, 0, 0]], "more than there are", fails=True),
]
