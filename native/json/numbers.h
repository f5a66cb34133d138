// JSON's numbers, and regular nested lists of them. Nothing here needs the GIL.
//
// Every text ends in a zero byte, as Python's bytes do, so a look at the next byte is always safe.
#pragma once
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

namespace json {

constexpr int MAX_RANK = 64;
constexpr int MAX_NUMBER_BYTES = 4000;  // Python refuses an integer of much more

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

inline const char *skip_space(const char *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') at++;
    return at;
}

inline bool starts_with(const char *at, const char *word) {
    return std::strncmp(at, word, std::strlen(word)) == 0;
}

// Eight bytes at a time, for a float has up to 17 digits.
inline const char *skip_digits(const char *at, const char *end) {
    for (; end - at >= 8; at += 8) {
        uint64_t bytes;
        std::memcpy(&bytes, at, 8);
        bytes ^= 0x3030303030303030;
        if (uint64_t others = (bytes | (bytes + 0x7676767676767676)) & 0x8080808080808080)
            return at + __builtin_ctzll(others) / 8;
    }
    while (is_digit(*at)) at++;
    return at;
}
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// Returns where it ends, or null if no number starts here.
inline const char *skip_number(const char *start, const char *end, bool &is_integer) {
    const char *at = start + (*start == '-');
    is_integer = is_digit(*at);
    if (!is_integer) {
        if (starts_with(at, "Infinity")) return at + 8;
        return starts_with(at, "Inf") || starts_with(at, "NaN") ? at + 3 : nullptr;
    }
    at = *at == '0' ? at + 1 : skip_digits(at, end);
    if (*at == '.') {
        if (!is_digit(at[1])) return nullptr;
        at = skip_digits(at + 1, end), is_integer = false;
    }
    if (*at == 'e' || *at == 'E') {
        at += 1 + (at[1] == '+' || at[1] == '-');
        if (!is_digit(*at)) return nullptr;
        at = skip_digits(at, end), is_integer = false;
    }
    return at - start <= MAX_NUMBER_BYTES ? at : nullptr;
}

// Of a number that `skip_number` has passed. Returns where it ends.
inline const char *read_double(const char *at, const char *end, double &value) {
    auto [next, error] = std::from_chars(at, end, value);
    if (error != std::errc())
        value = std::strtod(at, nullptr);  // zero or an infinity
    else if (next - at == 2 && value == 0)
        value = 0;  // `-0` is an integer, without a sign
    else if (value != value)
        value = NAN;
    return next;
}

// Appends digits to `whole`, which wraps after 19. Returns where they end.
inline const char *read_digits(const char *at, const char *end, uint64_t &whole) {
    for (const char *last = skip_digits(at, end); at < last;) {
        if (last - at < 8) {
            whole = 10 * whole + (*at++ - '0');
            continue;
        }
        uint64_t bytes;
        std::memcpy(&bytes, at, 8);
        bytes &= 0x0f0f0f0f0f0f0f0f;
        bytes = (bytes * 10 + (bytes >> 8)) & 0x00ff00ff00ff00ff;
        bytes = (bytes * 100 + (bytes >> 16)) & 0x0000ffff0000ffff;
        whole = 100'000'000 * whole + uint32_t(bytes * 10'000 + (bytes >> 32)), at += 8;
    }
    return at;
}

// A plain decimal, by a quotient that is within two units in a double's last place. That rounds to
// the same float as the nearest double does, unless it is next to a tie. Null if in doubt.
inline const char *read_float_quickly(const char *at, const char *end, float &value) {
    static constexpr double POWERS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8, 1e9,
                                        1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18};
    const bool is_negative = *at == '-';
    uint64_t whole = 0, bits;
    const char *first = at + is_negative, *point = read_digits(first, end, whole);
    at = *point == '.' ? read_digits(point + 1, end, whole) : point;
    const int64_t decimals = at - point - (at > point), digits = point - first + decimals;
    if (point == first || digits > 19 || *at == 'e' || *at == 'E' || (is_negative && !whole))
        return nullptr;
    const double quotient = whole / POWERS[decimals];
    std::memcpy(&bits, &quotient, 8);
    constexpr int64_t TIE = 1 << 28;  // of the bits that a float drops
    if (std::abs(int64_t(bits % (2 * TIE)) - TIE) <= 4) return nullptr;
    value = is_negative ? -quotient : quotient;
    return at;
}

struct NumberList {
    const char *start, *end;
    std::vector<int64_t> shape;
};

struct Measure {
    const char *end;  // of the list; or where it stopped being a regular one of numbers
    int64_t count;    // 0 if it did
    int rank;
    int64_t sizes[MAX_RANK];
};

inline void measure(const char *at, const char *end, Measure &found) {
    int64_t seen[MAX_RANK], count = 0;
    int depth = 0, rank = 0;
    found.count = 0;
    for (bool is_integer;;) {
        for (; *at == '[' && depth < (count ? rank : MAX_RANK); at = skip_space(at + 1)) {
            if (!count) found.sizes[rank++] = 0;
            seen[depth++] = 0;
        }
        const char *next = depth == rank ? skip_number(at, end, is_integer) : nullptr;
        if (!next) break;
        count++, seen[depth - 1]++;
        for (at = skip_space(next); *at == ']'; at = skip_space(at + 1)) {
            int64_t &size = found.sizes[--depth];
            if (size && size != seen[depth]) break;
            size = seen[depth];
            if (!depth) {
                found.end = at + 1, found.count = count, found.rank = rank;
                return;
            }
            seen[depth - 1]++;
        }
        if (*at != ',') break;
        at = skip_space(at + 1);
    }
    found.end = at;
}

// From a list that `measure` has passed. Returns null, or the first number that does not fit.
template <typename Number>
const char *read_numbers(const char *at, const char *end, Number *values, int64_t count) {
    for (Number *last = values + count; values < last; values++) {
        while (at < end && (*at <= ' ' || *at == ',' || *at == '[' || *at == ']')) at++;
        if constexpr (std::is_same_v<Number, float>) {
            if (const char *next = read_float_quickly(at, end, *values)) {
                at = next;
                continue;
            }
        }
        if constexpr (std::is_floating_point_v<Number>) {
            double value = 0;  // TensorFlow Serving rounds twice too
            at = read_double(at, end, value);
            *values = static_cast<Number>(value);
        } else {
            const bool is_signed_zero = *at == '-' && at[1] == '0';
            auto [next, error] = std::from_chars(at + is_signed_zero, end, *values);
            if (error != std::errc() || *next == '.' || *next == 'e' || *next == 'E') return at;
            at = next;
        }
    }
    return nullptr;
}

}  // namespace json
