// Ops that change, cut and join strings.
#include <cmath>
#include <numeric>

#include "../../utf8.h"
#include "../text.h"
#include "../walk.h"

namespace host {
namespace {

// With an encoding, Python lists the other characters that change, and what each becomes: -1 if
// that is several, or depends on its neighbours.
Kernel change_case(const Node &node, char first) {
    const bool is_unicode = !node.text("encoding").empty();
    const Ints sources = node.integers("sources"), targets = node.integers("targets");
    require(sources.size() == targets.size());
    const auto change = [=](char c) -> char { return c >= first && c < first + 26 ? c ^ 32 : c; };
    return [=](Step &k) {
        Text *out = k.make<Text>(0, k[0].shape);
        std::string changed;
        for (Int i = 0; i < k[0].size; i++) {
            Text text = k[0].as<Text>()[i];
            k.spend(8 + text.size());
            if (is_unicode) text = text.substr(0, text.find('\0'));
            if (!is_unicode || is_ascii(text)) {
                char *start = k.text(text.size());
                std::transform(text.begin(), text.end(), start, change);
                out[i] = {start, text.size()};
                continue;
            }
            for (changed.clear(); !text.empty();) {
                Int point = take_character(text);
                if (is_below(point, 0x80))
                    point = change(point);
                else if (const auto found = std::lower_bound(sources.begin(), sources.end(), point);
                         found != sources.end() && *found == point)
                    point = targets[found - sources.begin()];
                if (point < 0) return k.leave_to_python();
                append_utf8(changed, point);
            }
            out[i] = k.copy_of(changed);
        }
    };
}

// The byte at which character `count` starts, or the end.
size_t after_characters(Text text, Int count) {
    size_t at = 0;
    for (; count > 0 && at < text.size(); count--)
        while (++at < text.size() && is_continuation(text[at])) {
        }
    return at;
}

Int character_count(Text text) {
    return std::count_if(text.begin(), text.end(), [](char c) { return !is_continuation(c); });
}

}  // namespace

OP(StringLower) { return change_case(node, 'A'); }
OP(StringUpper) { return change_case(node, 'a'); }

OP(StringLength) {
    return for_each_text([in_bytes = node.text("unit") == "BYTE"](Step &, Text text) {
        return int32_t(in_bytes ? text.size() : character_count(text));
    });
}

OP(StringStrip) {
    return for_each_text([](Step &, Text text) { return stripped(text); });
}

OP(Substr) {
    return [in_bytes = node.text("unit") == "BYTE"](Step &k) {
        const Tensor &made = k.make(0, broadcast(k[0].shape, k[1].of_shape(k[2].shape).shape));
        const Indices starts(k[1]), lengths(k[2]);
        const Walk<2> walk(made.shape, {broadcast_strides(k[0].shape, made.shape),
                                        broadcast_strides(k[1].shape, made.shape)});
        walk.runs([&](Int done, auto at) {
            for (Int i = 0; i < walk.length(); i++) {
                Text text = k[0].as<Text>()[at[0] + i * walk.step(0)];
                const Int start = starts[at[1] + i * walk.step(1)],
                          length = lengths[at[1] + i * walk.step(1)];
                if (!in_bytes)
                    k.spend(text.size()),
                        require(length >= 0 && (text.empty() || !is_continuation(text[0])));
                const Int size = in_bytes ? text.size() : character_count(text),
                          first = start < 0 ? start + size : start;
                require(is_below(first, size + 1));
                text.remove_prefix(in_bytes ? first : after_characters(text, first));
                made.as<Text>()[done + i] =
                    text.substr(0, in_bytes ? size_t(length) : after_characters(text, length));
            }
        });
    };
}

OP(StringJoin) {
    return [separator = node.text("separator")](Step &k) {
        Shape shape;
        for (int input = 0; input < k.count; input++)
            if (k[input].rank())
                require(!shape.rank || shape == k[input].shape), shape = k[input].shape;
        const Tensor &made = k.make(0, shape);
        for (Int i = 0; i < made.size; i++)
            made.as<Text>()[i] = joined(k, separator, [&](auto add) {
                for (int input = 0; input < k.count; input++)
                    add(k[input].as<Text>()[k[input].rank() ? i : 0]);
            });
    };
}

OP(ReduceJoin) {
    return [separator = node.text("separator"), keeps_axes = node.integer("keep_dims")](Step &k) {
        const Tensor &x = k[0];
        Shape reduced, order, shape;
        for (Int axis : Indices(k[1])) reduced = Shape{axis_of(axis, x.rank())} + reduced;
        for (int axis = 0; axis < x.rank(); axis++)
            if (!std::count(reduced.begin(), reduced.end(), axis))
                order.add(axis), shape.add(x.shape[axis]);
            else if (keeps_axes)
                shape.add(1);
        const Tensor rows = transposed(k, x, order + reduced), &made = k.make(0, shape);
        for (Int i = 0; i < made.size; i++) {
            const Int width = rows.size / made.size;
            made.as<Text>()[i] = joined(k, separator, [&](auto add) {
                std::for_each(rows.as<Text>() + i * width, rows.as<Text>() + (i + 1) * width, add);
            });
        }
    };
}

OP(UnsortedSegmentJoin) {
    return [separator = node.text("separator")](Step &k) {
        const int rank = k[1].of_least_rank(1).rank();
        const Indices ids(k[1].of_shape(k[0].shape.before(rank)));
        const Tensor &made = k.make_zeros(0, Shape{k[2].index()} + k[0].shape.from(rank));
        ids.check_below(made.shape[0]);
        const Int width = k[0].shape.from(rank).count();
        Ints order(ids.size);
        std::iota(order.begin(), order.end(), 0);
        if (!std::is_sorted(ids.begin(), ids.end()))
            std::stable_sort(order.begin(), order.end(),
                             [&](Int a, Int b) { return ids[a] < ids[b]; });
        for (Int first = 0, last = 0; first < ids.size; first = last) {
            while (last < ids.size && ids[order[last]] == ids[order[first]]) last++;
            for (Int c = 0; c < width; c++)
                made.as<Text>()[ids[order[first]] * width + c] =
                    joined(k, separator, [&](auto add) {
                        bool has_begun = false;  // empty strings at the start get no separator
                        for (Int i = first; i < last; i++) {
                            const Text part = k[0].as<Text>()[order[i] * width + c];
                            if ((has_begun |= !part.empty())) add(part);
                        }
                    });
        }
    };
}

OP(AsString) {
    const Int precision = node.integer("precision"), width = node.integer("width");
    const bool is_scientific = node.integer("scientific"), is_shortest = node.integer("shortest");
    const std::string filler = node.text("fill");
    const bool is_float = node.input(0) == DType::F32 || node.input(0) == DType::F64;
    require((filler.empty() || filler == "0") && width <= 64 && precision <= 64 &&
            !(is_scientific && is_shortest));
    require(is_float ? width <= 0 : precision < 0 && !is_scientific && !is_shortest);
    return with_type<NUMBERS, Bool>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            Text *out = k.make<Text>(0, k[0].shape);
            k.spend(30 * k[0].size);
            for (Int i = 0; i < k[0].size; i++) {
                const T x = k[0].as<T>()[i];
                char buffer[512];
                if constexpr (std::is_same_v<T, Bool>) {
                    out[i] = x ? "true" : "false";
                } else if constexpr (std::is_integral_v<T>) {
                    if (width <= 0)
                        out[i] = decimal(k, x);
                    else
                        out[i] = k.copy_of(
                            {buffer, size_t(std::snprintf(buffer, sizeof buffer,
                                                          filler.empty() ? "%*lld" : "%0*lld",
                                                          int(width), static_cast<long long>(x)))});
                } else if (!std::isfinite(x)) {
                    out[i] = Text(x != x ? "-nan" : "-inf").substr(!std::signbit(x));
                } else {
                    const auto form = is_shortest     ? std::chars_format::general
                                      : is_scientific ? std::chars_format::scientific
                                                      : std::chars_format::fixed;
                    out[i] =
                        k.copy_of({buffer, size_t(std::to_chars(buffer, std::end(buffer), double(x),
                                                                form, precision < 0 ? 6 : precision)
                                                      .ptr -
                                                  buffer)});
                }
            }
        };
    });
}

}  // namespace host
