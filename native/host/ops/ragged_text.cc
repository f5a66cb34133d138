// TensorFlow Text's ops that split at spaces or by script, join n-grams or ids, and trim segments.
#include <deque>

#include "../tokenising.h"

namespace host {

OP(SplitAtSpaces) {
    return [](Step &k) {
        const Text spaces = k[1].scalar<Text>();
        Tokens tokens(k);
        tokens.add_rows(k[0].of_rank(1), [&](Text text) {
            size_t start = 0;
            for (size_t at = 0; at < text.size();)
                if (const size_t here = at; is_in(spaces, next_character(text, at))) {
                    if (here > start)
                        tokens.add(text.substr(start, at - 1 - start), 0, start, at - 1);
                    start = at;
                }
            if (start < text.size()) tokens.add(text.substr(start), 0, start, text.size());
        });
        tokens.set_texts(0), k.set_indices(1, tokens.splits), tokens.set_offsets(2);
    };
}

// A token is the code points that are kept of a run of one script.
OP(SplitByScript) {
    const bool keeps_spaces = node.integer("keep_whitespace");
    return [=, spaces = node.array("spaces"), firsts = node.array("firsts"),
            scripts = Items<int32_t>(node, "scripts")](Step &k) {
        const Indices points(k[0]), splits(k[1].of_rank(1));
        splits.check_splits(points.size);
        k.check_room(points.size * sizeof(Int)), k.spend(30 * points.size);
        const int32_t *first = firsts.as<int32_t>();
        Ints kept, inner, starts, ends, outer{0};
        for (Int row = 0; row + 1 < splits.size; row++) {
            bool is_open = false;
            for (Int at = splits[row], kind = 0; at < splits[row + 1]; at++) {
                const bool is_space = is_in(bytes_of(spaces), points[at]);
                const Int range =
                    std::upper_bound(first, first + firsts.size, points[at]) - first - 1;
                const Int before =
                    std::exchange(kind, 2 * scripts[range] + (is_space && keeps_spaces));
                is_open &= kind == before;
                if (is_space && !keeps_spaces) continue;
                if (!std::exchange(is_open, true))
                    inner.push_back(kept.size()), starts.push_back(at - splits[row]),
                        ends.emplace_back();
                kept.push_back(points[at]), ends.back() = at + 1 - splits[row];
            }
            outer.push_back(starts.size());
        }
        inner.push_back(kept.size());
        int output = 0;
        for (const Ints *made : {&kept, &inner, &starts, &ends, &outer})
            k.set_indices(output++, *made);
    };
}

OP(JoinRaggedNgrams) {
    const Int width = node.integer("width");
    require(width >= 1 && node.integer("axis") == -1 && node.inputs.size() > 1);
    return [=, separator = node.text("string_separator")](Step &k) {
        const Text *tokens = k[0].of_rank(1).as<Text>();
        const Indices splits(k[k.count - 1].of_rank(1));
        splits.check_splits(k[0].size);
        Ints ends{0};
        for (Int row = 1; row < splits.size; row++)
            ends.push_back(ends.back() +
                           std::max<Int>(splits[row] - splits[row - 1] - width + 1, 0));
        Text *out = k.make<Text>(0, {ends.back()});
        for (Int row = 1; row < splits.size; row++)
            for (Int first = splits[row - 1]; splits[row] - first >= width; first++)
                *out++ = joined(k, separator, [&](auto add) {
                    std::for_each(tokens + first, tokens + first + width, add);
                });
        for (int level = 1; level + 1 < k.count; level++) k.set(level, k[level]);
        k.set_indices(k.count - 1, ends);
    };
}

// Each id stands for one text at the start of its row, and for another further on.
OP(JoinPieces) {
    const Int offset = node.integer("id_offset"), input = node.integer("input");
    return [=, first = node.texts("first"), later = node.texts("later")](Step &k) {
        const Indices ids(k[input].of_rank(1)), splits(k[input + 1].of_rank(1));
        splits.check_splits(ids.size);
        for (Int id : ids) require(is_below(id - offset, std::min(first.size(), later.size())));
        Text *out = k.make<Text>(0, {splits.size - 1});
        for (Int row = 0; row + 1 < splits.size; row++)
            out[row] = joined(k, "", [&](auto add) {
                for (Int i = splits[row]; i < splits[row + 1]; i++)
                    add((i == splits[row] ? first : later)[ids[i] - offset]);
            });
    };
}

OP(TrimInTurn) {
    const int count = node.integer("N");
    return [=](Step &k) {
        const Int budget = std::max<Int>(k[0].index(), 0);
        std::deque<Indices> splits;
        for (int n = 0; n < count; n++) {
            splits.emplace_back(k[1 + count + n].of_rank(1)).check_splits(k[1 + n].of_rank(1).size);
            require(splits[n].size == splits[0].size);
        }
        std::vector<Ints> ends(count, Ints{0});
        Ints ordered(count);
        for (Int row = 1; row < splits[0].size; row++) {
            const auto length = [&](int n) { return splits[n][row] - splits[n][row - 1]; };
            for (int n = 0; n < count; n++) ordered[n] = length(n);
            std::sort(ordered.begin(), ordered.end());
            Int rounds = 0, left = budget;
            for (int n = 0; n < count; left -= ordered[n++])
                rounds = std::max(rounds, left / (count - n));
            left = budget;
            for (Int size : ordered) left -= std::min(size, rounds);
            for (int n = 0; n < count; n++)
                ends[n].push_back(ends[n].back() + std::min(length(n), rounds) +
                                  (length(n) > rounds && left-- > 0));
        }
        for (int n = 0; n < count; n++) {
            const Tensor &values = k[1 + n].of_dtype(k.dtype(n)),
                         &out = k.make(n, {ends[n].back()});
            const Int size = item_size(out.dtype);
            for (Int row = 0; row + 1 < splits[n].size; row++)
                copy_bytes(out.bytes + ends[n][row] * size, values.bytes + splits[n][row] * size,
                           (ends[n][row + 1] - ends[n][row]) * size);
            k.set_indices(count + n, ends[n]);
        }
    };
}

}  // namespace host
