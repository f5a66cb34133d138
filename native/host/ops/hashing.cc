// Hash buckets, and crosses of features.
#include "../hashes.h"
#include "../rows.h"
#include "../text.h"

namespace host {
namespace {

template <class Hash>
Kernel buckets(const Node &node, Hash hash) {
    const Int count = node.integer("num_buckets");
    require(count > 0);
    return for_each_text([=](Step &, Text text) { return Int(hash(text) % count); });
}

// The values of one feature, by row.
struct Column {
    Tensor values;
    Ints splits;
};

Column sparse_column(Step &k, const Tensor &indices, const Tensor &values, const Tensor &shape) {
    const Int *index = indices.of_shape({values.of_rank(1).size, 2}).as<Int>(),
              rows = shape.of_shape({2}).as<Int>()[0];
    require(rows >= 0);
    Column column{values, k.scratch<Int>(plus(rows, 1))};
    Int i = 0;
    for (Int row = 0; row < rows; column.splits[++row] = i)
        while (i < values.size && index[2 * i] == row) i++;
    require(i == values.size);
    return column;
}

Column dense_column(const Tensor &matrix) {
    Column column{matrix.of_rank(2), {}};
    for (Int row = 0; row <= matrix.shape[0]; row++) column.splits.push_back(row * matrix.shape[1]);
    return column;
}

Column ragged_column(const Tensor &values, const Tensor &row_splits) {
    const Indices splits(row_splits.of_rank(1));
    splits.check_splits(values.of_rank(1).size);
    return {values, {splits.begin(), splits.end()}};
}

// The sparse ones, whose three parts start at input `first`, and then the dense ones.
std::vector<Column> columns_of(Step &k, int first, int sparse, int dense) {
    std::vector<Column> columns;
    for (int i = first; i < first + sparse; i++)
        columns.push_back(sparse_column(k, k[i], k[i + sparse], k[i + 2 * sparse]));
    for (int i = 0; i < dense; i++) columns.push_back(dense_column(k[first + 3 * sparse + i]));
    return columns;
}

// Makes an output of `combine` for every choice of one value from each column, and returns its
// splits. `convert` gets a column's values and a position, and is called once for each.
template <class Convert, class Combine>
Ints cross(Step &k, int output, const std::vector<Column> &columns, Convert convert,
           Combine combine) {
    using Item = decltype(convert(Tensor(), 0));
    require(!columns.empty());
    const size_t rows = columns[0].splits.size() - 1, width = columns.size();
    std::vector<std::vector<Item>> items(width);
    for (size_t c = 0; c < width; c++) {
        require(columns[c].splits.size() == rows + 1);
        for (Int i = 0; i < columns[c].values.size; i++)
            items[c].push_back(convert(columns[c].values, i));
    }
    Ints splits{0}, places(width);
    for (size_t row = 0; row < rows; row++) {
        Int count = 1;
        for (const Column &column : columns)
            count = times(count, column.splits[row + 1] - column.splits[row]);
        splits.push_back(plus(splits.back(), count));
    }
    k.check_room(times(splits.back(), 8 * (width + 2)));
    std::vector<Item> picks(width);
    auto *out = k.make<decltype(combine(picks))>(output, {splits.back()});
    for (size_t row = 0; row < rows; row++) {
        for (size_t c = 0; c < width; c++) places[c] = columns[c].splits[row];
        for (Int i = splits[row]; i < splits[row + 1]; i++) {
            k.spend(8 * width);
            for (size_t c = 0; c < width; c++) picks[c] = items[c][places[c]];
            out[i] = combine(picks);
            for (size_t c = width; c-- && ++places[c] == columns[c].splits[row + 1];)
                places[c] = columns[c].splits[row];
        }
    }
    return splits;
}

Ints cross_as_text(Step &k, int output, const std::vector<Column> &columns, Text separator) {
    const auto convert = [&](const Tensor &values, Int i) {
        return values.dtype == DType::String ? values.as<Text>()[i]
                                             : decimal(k, values.as<Int>()[i]);
    };
    return cross(k, output, columns, convert, [&](const std::vector<Text> &picks) {
        return joined(k, separator,
                      [&](auto add) { std::for_each(picks.begin(), picks.end(), add); });
    });
}

// As SparseCross and RaggedCross have it.
struct Crossing {
    bool is_hashed;
    Int count;
    uint64_t key;

    explicit Crossing(const Node &node)
        : is_hashed(node.integer("hashed_output")),
          count(node.integer("num_buckets")),
          key(node.integer("hash_key")) {
        require(farm_fingerprint);
    }

    Ints operator()(Step &k, int output, const std::vector<Column> &columns) const {
        if (!is_hashed) return cross_as_text(k, output, columns, "_X_");
        const auto convert = [&](const Tensor &values, Int i) -> uint64_t {
            if (values.dtype != DType::String) return values.as<Int>()[i];
            return k.spend(values.as<Text>()[i].size()), fingerprint(values.as<Text>()[i]);
        };
        return cross(k, output, columns, convert, [&](const std::vector<uint64_t> &hashes) {
            uint64_t state = key;
            for (uint64_t hash : hashes) {
                state ^=
                    MURMUR_MULTIPLIER ^ shift_mixed(hash * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER;
                state = shift_mixed(shift_mixed(state * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER);
            }
            return Int(state % (count > 0 ? count : INT64_MAX));
        });
    }
};

}  // namespace

// Of one string for each row.
OP(Fingerprint) {
    require(farm_fingerprint && node.input(0) == DType::String);
    return [](Step &k) {
        require(k[1].scalar<Text>() == "farmhash64");
        if (k[0].rank() != 1) return k.leave_to_python();
        uint8_t *out = k.make<uint8_t>(0, {k[0].size, 8});
        for (Int row = 0; row < k[0].size; row++) {
            const Text text = k[0].as<Text>()[row];
            const uint64_t hash = fingerprint(text);
            k.spend(8 + text.size()), std::memcpy(out + 8 * row, &hash, 8);
        }
    };
}

OP(StringToHashBucket) { return buckets(node, murmur); }
OP(StringToHashBucketFast) { return require(farm_fingerprint), buckets(node, fingerprint); }

OP(StringToHashBucketStrong) {
    const Ints key = node.integers("key");
    require(siphash && key.size() == 2);
    return buckets(node,
                   [=](Text text) { return siphash(key.data(), start_of(text), text.size()); });
}

OP(SparseCross) {
    return [crossing = Crossing(node), sparse = node.integer("N")](Step &k) {
        set_sparse(k, 0, 2, crossing(k, 1, columns_of(k, 0, sparse, k.count - 3 * sparse)));
    };
}

OP(SparseCrossV2) {
    return [sparse = node.integer("N")](Step &k) {
        set_sparse(k, 0, 2,
                   cross_as_text(k, 1, columns_of(k, 0, sparse, k.count - 1 - 3 * sparse),
                                 k[k.count - 1].scalar<Text>()));
    };
}

OP(RaggedCross) {
    const Int ragged = node.length("ragged_values_types"), sparse = node.integer("Nsparse"),
              dense = node.length("dense_types");
    const std::string order = node.text("input_order");
    const auto count = [&](char kind) { return std::count(order.begin(), order.end(), kind); };
    require(count('R') == ragged && count('S') == sparse && count('D') == dense &&
            Int(order.size()) == ragged + sparse + dense);
    return [=, crossing = Crossing(node)](Step &k) {
        std::vector<Column> others = columns_of(k, 2 * ragged, sparse, dense), columns;
        Int r = 0, s = 0, d = sparse;
        for (char kind : order)
            if (kind == 'R')
                columns.push_back(ragged_column(k[r], k[ragged + r])), r++;
            else
                columns.push_back(std::move(others[kind == 'S' ? s++ : d++]));
        k.set_indices(1, crossing(k, 0, columns));
    };
}

}  // namespace host
