// Ops that split strings into tokens, and make n-grams of those.
#include "../rows.h"
#include "../../utf8.h"
#include "../text.h"

namespace host {
namespace {

// `split` gets a string, and a function to which it gives the tokens.
template <class Split>
void split_each(Step &k, Split split) {
    const Text *texts = k[0].of_rank(1).as<Text>();
    std::vector<Text> tokens;
    Ints splits{0};
    for (Int row = 0; row < k[0].size; row++) {
        k.spend(20 + 2 * texts[row].size());
        split(texts[row], [&](Text token) {
            if (tokens.size() == tokens.capacity()) k.check_room(tokens.size() * sizeof(Text));
            tokens.push_back(token);
        });
        splits.push_back(tokens.size());
    }
    set_sparse(k, 0, 2, splits);
    k.set_texts(1, tokens);
}

}  // namespace

OP(StringSplit) {
    return [skips_empty = node.integer("skip_empty")](Step &k) {
        const Text delimiters = k[1].scalar<Text>();
        const ByteSet is_delimiter(delimiters);
        split_each(k, [&](Text text, auto add) {
            if (delimiters.empty()) {
                for (size_t at = 0; at < text.size(); at++) add(text.substr(at, 1));
                return;
            }
            for (size_t at = 0, start = 0; !text.empty() && at <= text.size(); at++)
                if (at == text.size() || is_delimiter(text[at])) {
                    if (at > start || !skips_empty) add(text.substr(start, at - start));
                    start = at + 1;
                }
        });
    };
}

OP(StringSplitV2) {
    const Int most = node.integer("maxsplit");
    return [=](Step &k) {
        const Text separator = k[1].scalar<Text>();
        if (separator.size() > 64 || (separator.empty() && most >= 0)) return k.leave_to_python();
        split_each(k, [&](Text text, auto add) {
            if (separator.empty()) {
                for (auto at = text.begin();
                     (at = std::find_if_not(at, text.end(), is_space)) != text.end();) {
                    const auto start = std::exchange(at, std::find_if(at, text.end(), is_space));
                    add(text.substr(start - text.begin(), at - start));
                }
                return;
            }
            size_t end;
            for (Int made = 0; made != most && (end = text.find(separator)) != Text::npos; made++)
                add(text.substr(0, end)), text.remove_prefix(end + separator.size());
            add(text);
        });
    };
}

OP(StringNGrams) {
    const std::string separator = node.text("separator"), left = node.text("left_pad"),
                      right = node.text("right_pad");
    const Ints widths = node.integers("ngram_widths");
    const Int pad_width = node.integer("pad_width"),
              keeps_short = node.integer("preserve_short_sequences");
    for (Int width : widths) require(1 <= width && width <= 1024 && pad_width <= 1024);
    require(!widths.empty());
    return [=](Step &k) {
        const Text *tokens = k[0].of_rank(1).as<Text>();
        const Indices splits(k[1].of_rank(1));
        splits.check_splits(k[0].size);
        if (!k[0].size) return k.set_texts(0, {}), void(k.make_zeros(1, k[1].shape));
        // Calls `use` with each n-gram's first place, which is negative in the padding, and its
        // width.
        const auto for_each_gram = [&](Int length, auto use) {
            bool has_any = false;
            for (Int width : widths) {
                const Int pad = pad_width < 0 ? width - 1 : std::min(pad_width, width - 1);
                for (Int first = -pad; first + width <= length + pad; first++)
                    use(first, width), has_any = true;
            }
            if (keeps_short && length && !has_any)
                require(pad_width >= 0), use(-pad_width, length + 2 * pad_width);
        };
        Ints ends{0};
        for (Int row = 0, count = 0; row + 1 < splits.size; row++) {
            for_each_gram(splits[row + 1] - splits[row], [&](Int, Int) { count++; });
            ends.push_back(count), k.spend(count - ends[row]);
        }
        Text *out = k.make<Text>(0, {ends.back()});
        for (Int row = 0; row + 1 < splits.size; row++) {
            const Int length = splits[row + 1] - splits[row];
            for_each_gram(length, [&](Int first, Int width) {
                *out++ = joined(k, separator, [&](auto add) {
                    for (Int at = first; at < first + width; at++)
                        add(at < 0        ? Text(left)
                            : at < length ? tokens[splits[row] + at]
                                          : Text(right));
                });
            });
        }
        k.set_indices(1, ends);
    };
}

// Of valid UTF-8. What replaces an invalid sequence is Python's to say.
OP(UnicodeDecode) {
    const std::string encoding = node.text("input_encoding");
    require(
        (encoding == "UTF-8" || encoding == "utf-8" || encoding == "UTF8" || encoding == "utf8") &&
        !node.integer("replace_control_characters"));
    return [](Step &k) {
        Ints splits{0}, points, starts;
        for (Int row = 0; row < k[0].size; row++) {
            const Text text = k[0].as<Text>()[row];
            k.spend(4 * text.size());
            if ((points.size() + text.size()) >> 20 > points.size() >> 20)
                k.check_room(4 * (points.size() + text.size()));
            for (Text rest = text; !rest.empty();) {
                starts.push_back(text.size() - rest.size()), points.push_back(take_character(rest));
                if (points.back() < 0 || points.back() == 0xfffd) return k.leave_to_python();
            }
            splits.push_back(points.size());
        }
        k.set_indices(0, splits), k.set_indices(1, points);
        if (k.output_count() > 2) k.set_indices(2, starts);
    };
}
SAME_OP(UnicodeDecodeWithOffsets, UnicodeDecode)

OP(UnicodeEncode) {
    require(node.text("output_encoding") == "UTF-8");
    return [](Step &k) {
        const Indices points(k[0].of_rank(1)), splits(k[1].of_rank(1));
        splits.check_splits(points.size);
        Text *out = k.make<Text>(0, {splits.size - 1});
        std::string text;
        for (Int row = 0; row + 1 < splits.size; row++) {
            text.clear();
            for (Int i = splits[row]; i < splits[row + 1]; i++) {
                const Int point = points[i];
                const bool is_character = is_below(point, 0x110000) && point >> 11 != 0x1b &&
                                          (point & 0xfffe) != 0xfffe &&
                                          !is_below(point - 0xfdd0, 32);
                if (!is_character) return k.leave_to_python();
                append_utf8(text, point);
            }
            out[row] = k.copy_of(text);
        }
    };
}

}  // namespace host
