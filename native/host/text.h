// Building and mapping strings.
#pragma once
#include <charconv>

#include "kernel.h"

namespace host {

// `each_part` is called twice, with a function to which it gives the parts.
template <class EachPart>
Text joined(Step &k, Text separator, EachPart each_part) {
    Int size = 0, count = 0;
    Text only;
    each_part([&](Text part) { size += part.size(), count++, only = part; });
    k.spend(8 * count);
    if (count <= 1) return only;
    size = plus(size, times(count - 1, separator.size()));
    char *start = k.text(size), *at = start;
    count = 0;
    each_part([&](Text part) {
        if (count++) at = std::copy(separator.begin(), separator.end(), at);
        at = std::copy(part.begin(), part.end(), at);
    });
    return {start, size_t(size)};
}

inline Text decimal(Step &k, Int number) {
    char digits[24];
    return k.copy_of(
        {digits, size_t(std::to_chars(digits, std::end(digits), number).ptr - digits)});
}

// `change` gets the step, and each string of the first input.
template <class Change>
Kernel for_each_text(Change change) {
    return [=](Step &k) {
        const Text *texts = k[0].as<Text>();
        auto *out = k.make<decltype(change(k, *texts))>(0, k[0].shape);
        for (Int i = 0; i < k[0].size; i++)
            k.spend(8 + texts[i].size()), out[i] = change(k, texts[i]);
    };
}

inline bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
inline Text stripped(Text text) {
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    return text;
}
inline bool is_continuation(char c) { return (c & 0xc0) == 0x80; }
inline bool is_ascii(Text text) {
    char bits = 0;
    for (char c : text) bits |= c;
    return !(bits & 0x80);
}

// The code point at the start of `text`, which moves on. -1 unless that is valid UTF-8.
inline Int take_character(Text &text) {
    const uint8_t lead = text[0];
    const size_t length = lead < 0x80   ? 1
                          : lead < 0xc0 ? 0
                          : lead < 0xe0 ? 2
                          : lead < 0xf0 ? 3
                          : lead < 0xf8 ? 4
                                        : 0;
    if (!length || length > text.size()) return -1;
    Int point = length > 1 ? lead & 0x7f >> length : lead;
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i])) return -1;
        point = point << 6 | (text[i] & 0x3f);
    }
    text.remove_prefix(length);
    constexpr Int LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
    return point < LEAST[length] || point > 0x10ffff || point >> 11 == 0x1b ? -1 : point;
}

inline bool is_utf8(Text text) {
    if (is_ascii(text)) return true;
    while (!text.empty())
        if (take_character(text) < 0) return false;
    return true;
}

struct ByteSet {
    bool has[256] = {};
    explicit ByteSet(Text members) {
        for (char c : members) has[uint8_t(c)] = true;
    }
    bool operator()(char c) const { return has[uint8_t(c)]; }
};

}  // namespace host
