// The ops that parse tf.Example and tf.SequenceExample records.
#include "../examples.h"
#include "../rows.h"
#include "../walk.h"

namespace host {
namespace {

#define FEATURE_TYPES Text, float, Int
using Keys = std::vector<Text>;

// The values of some Features, one after another.
struct Column {
    Tensor values;
    Ints splits{0};

    Column(Step &k, DType dtype, const Text *features, Int count) {
        splits.reserve(count + 1);
        with_type<FEATURE_TYPES>(dtype, [&](auto blank) {
            using T = decltype(blank);
            Int total = 0;
            for (Int i = 0; i < count; i++)
                read_values<T>(features[i], [&](T) { total++; }), splits.push_back(total);
            values = k.allocate(dtype, {total});
            T *out = values.as<T>();
            for (Int i = 0; i < count; i++)
                read_values<T>(features[i], [&](T value) { *out++ = value; });
        });
    }
};

// Each row's values, at the start of that row of `out`.
void place_rows(const Tensor &values, const Ints &splits, const Tensor &out) {
    const Int size = item_size(out.of_dtype(values.dtype).dtype), row_bytes = out.row_bytes();
    for (size_t row = 0; row + 1 < splits.size(); row++)
        copy_bytes(out.bytes + row * row_bytes, values.bytes + splits[row] * size,
                   (splits[row + 1] - splits[row]) * size);
}

Tensor padded_dense(Step &k, const Text *features, Int rows, const Shape &step,
                    const Tensor &padding) {
    const Column column(k, padding.dtype, features, rows);
    const Int size = step.count();
    require(size && padding.size == 1);
    Int longest = 0;
    for (Int row = 0; row < rows; row++) {
        const Int length = column.splits[row + 1] - column.splits[row];
        require(length % size == 0);
        longest = std::max(longest, length / size);
    }
    Tensor out = k.allocate(padding.dtype, Shape{rows, longest} + step);
    fill(out, padding.view({}));
    place_rows(column.values, column.splits, out);
    return out;
}

Tensor fixed_dense(Step &k, const Text *features, Int rows, const Shape &shape,
                   const Tensor &fallback) {
    Tensor made = k.allocate(fallback.dtype, Shape{rows} + shape);
    const Int size = shape.count();
    require(!fallback.size || fallback.shape == shape);
    with_type<FEATURE_TYPES>(made.dtype, [&](auto blank) {
        using T = decltype(blank);
        T *out = made.as<T>();
        for (Int row = 0; row < rows; row++) {
            T *const end = out + size;
            if (features[row].data())
                read_values<T>(features[row], [&](T value) { require(out < end), *out++ = value; });
            else
                require(fallback.size), out = std::copy_n(fallback.as<T>(), size, out);
            require(out == end);
        }
    });
    return made;
}

struct Wanted {
    Keys keys;  // the sparse ones, the dense ones, the ragged ones
    int sparse, dense, ragged;
};

void add_keys(Keys &keys, const Tensor &given) {
    keys.insert(keys.end(), given.as<Text>(), given.as<Text>() + given.size);
}

Wanted wanted_at(Step &k, int first) {
    Wanted wanted{{}, int(k[first].size), int(k[first + 1].size), int(k[first + 2].size)};
    for (int input = first; input < first + 3; input++) add_keys(wanted.keys, k[input].of_rank(1));
    return wanted;
}

// Where each key is an input of its own.
Wanted wanted_singly(Step &k, int first, int sparse, int dense) {
    Wanted wanted{{}, sparse, dense, 0};
    for (int i = 0; i < sparse + dense; i++) wanted.keys.push_back(k[first + i].scalar<Text>());
    return wanted;
}

// Where the keys are attributes.
struct NamedKeys {
    std::vector<std::string> sparse, dense;

    NamedKeys(const Node &node, const std::string &prefix)
        : sparse(node.texts((prefix + "sparse_keys").c_str())),
          dense(node.texts((prefix + "dense_keys").c_str())) {}
    Wanted wanted() const {
        Wanted made{{sparse.begin(), sparse.end()}, int(sparse.size()), int(dense.size()), 0};
        made.keys.insert(made.keys.end(), dense.begin(), dense.end());
        return made;
    }
};

std::vector<bool> dense_among(const Wanted &wanted, const Keys &listed) {
    std::vector<bool> found;
    for (int i = 0; i < wanted.dense; i++)
        found.push_back(std::count(listed.begin(), listed.end(), wanted.keys[wanted.sparse + i]));
    return found;
}

std::vector<Shape> known_ranks(const Node &node, const char *name) {
    std::vector<Shape> shapes;
    for (const PartialShape &shape : node.shapes(name))
        require(shape.has_value()), shapes.push_back(*shape);
    return shapes;
}

const Tensor &records_of(Step &k, bool has_names = true) {
    require(k[0].rank() <= 1 && (!has_names || !k[1].size || k[1].shape == k[0].shape));
    return k[0];
}

Tensor unbatched_if(const Tensor &records, const Tensor &batch) {
    return records.rank() ? batch : batch.row(0);
}

// Sets the outputs for an Example's features, or a SequenceExample's context, and returns how many.
// The defaults are the inputs just before `defaults_end`.
int parse_features(Step &k, const Tensor &records, const Wanted &wanted,
                   const std::vector<Shape> &shapes, int defaults_end, bool is_context) {
    const int sparse = wanted.sparse, dense = wanted.dense, ragged = wanted.ragged;
    require(int(shapes.size()) == dense &&
            (is_context || k.output_count() == 3 * sparse + dense + 2 * ragged));
    std::vector<bool> skips_empty(wanted.keys.size());
    std::fill_n(skips_empty.begin() + sparse, dense, !is_context);
    const Entries entries(k, records, 1, is_context, wanted.keys, skips_empty);
    const Int rows = records.size;
    for (int i = 0; i < sparse; i++) {
        const Column column(k, k.dtype(sparse + i), entries[i], rows);
        set_sparse(k, i, 2 * sparse + i, column.splits, records.rank());
        k.set(sparse + i, column.values);
    }
    for (int i = 0; i < dense; i++) {
        const Shape &shape = shapes[i];
        const Tensor &given = k[defaults_end - dense + i];
        const Text *features = entries[sparse + i];
        const bool is_padded = shape.rank && shape[0] < 0;
        k.set(
            3 * sparse + i,
            unbatched_if(records, is_padded ? padded_dense(k, features, rows, shape.from(1), given)
                                            : fixed_dense(k, features, rows, shape, given)));
    }
    for (int i = 0, output = 3 * sparse + dense; i < ragged; i++, output++) {
        const Column column(k, k.dtype(output), entries[sparse + dense + i], rows);
        k.set(output, column.values), k.set_indices(output + ragged, column.splits);
    }
    return 3 * sparse + dense + 2 * ragged;
}

// A FeatureList for each record, as its steps.
struct Steps {
    std::vector<Text> features;
    Ints splits{0};
    Int longest = 0;

    Steps(const Text *lists, Int rows) {
        for (Int row = 0; row < rows; row++) {
            for (Text rest = lists[row]; !rest.empty();) features.push_back(take_field(rest, 1));
            longest = std::max<Int>(longest, features.size() - splits.back());
            splits.push_back(features.size());
        }
    }
};

void set_sparse_steps(Step &k, int indices_output, int shape_output, const Steps &steps,
                      const Column &column, bool has_rows) {
    const Int rows = steps.splits.size() - 1;
    Int *out = k.make<Int>(indices_output, {column.values.size, 2 + has_rows}), widest = 0;
    for (Int row = 0; row < rows; row++)
        for (Int step = steps.splits[row]; step < steps.splits[row + 1]; step++)
            for (Int i = 0; i < column.splits[step + 1] - column.splits[step];
                 widest = std::max(widest, ++i)) {
                if (has_rows) *out++ = row;
                *out++ = step - steps.splits[row], *out++ = i;
            }
    k.set_sizes(shape_output, Shape{rows, steps.longest, widest}.from(!has_rows));
}

Tensor dense_steps(Step &k, const Tensor &records, const Steps &steps, const Column &column,
                   const Shape &shape) {
    const Int size = shape.count();
    for (size_t step = 0; step < column.splits.size(); step++)
        require(column.splits[step] == times(step, size));
    const Tensor out = k.zeros(column.values.dtype, Shape{records.size, steps.longest} + shape);
    Ints splits;
    for (Int first : steps.splits) splits.push_back(first * size);
    place_rows(column.values, splits, out);
    return unbatched_if(records, out);
}

struct SequenceParser {
    std::vector<Shape> context_shapes, shapes;
    bool gives_lengths;  // the op that does not has one more input, after the defaults

    explicit SequenceParser(const Node &node, bool gives_lengths = true)
        : context_shapes(known_ranks(node, "context_dense_shapes")),
          shapes(known_ranks(node, "feature_list_dense_shapes")),
          gives_lengths(gives_lengths) {}

    void operator()(Step &k, const Tensor &records, const Wanted &context, const Wanted &lists,
                    const std::vector<bool> &optional) const {
        const int first =
            parse_features(k, records, context, context_shapes, k.count - !gives_lengths, true);
        const int sparse = lists.sparse, dense = lists.dense, ragged = lists.ragged,
                  before_ragged = 3 * sparse + (1 + gives_lengths) * dense;
        require(int(shapes.size()) == dense && int(optional.size()) == dense &&
                k.output_count() == first + before_ragged + 3 * ragged);
        const Entries entries(k, records, 2, true, lists.keys,
                              std::vector<bool>(lists.keys.size()));
        for (int key = 0; key < sparse + dense + ragged; key++) {
            const Steps steps(entries[key], records.size);
            const int d = key - sparse, r = d - dense;
            const int output = first + (d < 0   ? sparse + key
                                        : r < 0 ? 3 * sparse + d
                                                : before_ragged + r);
            const Column column(k, k.dtype(output), steps.features.data(), steps.features.size());
            if (d < 0) {
                k.set(output, column.values);
                set_sparse_steps(k, output - sparse, output + sparse, steps, column,
                                 records.rank());
            } else if (r < 0) {
                Ints lengths;
                for (Int row = 0; row < records.size; row++) {
                    require(entries[key][row].data() || optional[d]);
                    lengths.push_back(steps.splits[row + 1] - steps.splits[row]);
                }
                k.set(output, dense_steps(k, records, steps, column, shapes[d]));
                if (gives_lengths) k.set_indices(output + dense, records.shape, lengths.data());
            } else {
                k.set(output, column.values);
                k.set_indices(output + ragged, steps.splits);
                k.set_indices(output + 2 * ragged, column.splits);
            }
        }
    }
};

}  // namespace

OP(ParseExampleV2) {
    return [shapes = known_ranks(node, "dense_shapes")](Step &k) {
        parse_features(k, records_of(k), wanted_at(k, 2), shapes, k.count, false);
    };
}

OP(ParseExample) {
    return [shapes = known_ranks(node, "dense_shapes"),
            sparse = node.length("sparse_types")](Step &k) {
        parse_features(k, records_of(k).of_rank(1), wanted_singly(k, 2, sparse, shapes.size()),
                       shapes, k.count, false);
    };
}

OP(ParseSingleExample) {
    return [shapes = known_ranks(node, "dense_shapes"), keys = NamedKeys(node, "")](Step &k) {
        parse_features(k, k[0].of_rank(0), keys.wanted(), shapes, k.count, false);
    };
}

OP(ParseSequenceExampleV2) {
    return [parse = SequenceParser(node)](Step &k) {
        const Bool *optional = k[8].as<Bool>();
        parse(k, records_of(k), wanted_at(k, 2), wanted_at(k, 5),
              std::vector<bool>(optional, optional + k[8].size));
    };
}

OP(ParseSequenceExample) {
    const std::vector<std::string> optional =
        node.texts("feature_list_dense_missing_assumed_empty");
    return [optional, parse = SequenceParser(node), context = NamedKeys(node, "context_"),
            lists = NamedKeys(node, "feature_list_")](Step &k) {
        parse(k, records_of(k).of_rank(1), context.wanted(), lists.wanted(),
              dense_among(lists.wanted(), {optional.begin(), optional.end()}));
    };
}

OP(ParseSingleSequenceExample) {
    return [parse = SequenceParser(node, false), sparse = node.length("context_sparse_types"),
            sparse_lists = node.length("feature_list_sparse_types")](Step &k) {
        const Wanted context = wanted_singly(k, 2, sparse, parse.context_shapes.size()),
                     lists = wanted_singly(k, 2 + context.keys.size(), sparse_lists,
                                           parse.shapes.size());
        Keys optional;
        add_keys(optional, k[1].of_rank(1));
        parse(k, k[0].of_rank(0), context, lists, dense_among(lists, optional));
    };
}

}  // namespace host
