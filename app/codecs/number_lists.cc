// Reads nested JSON lists of numbers in one pass, for json_numbers.py.
#include <charconv>
#include <cstdint>

static_assert(_GLIBCXX_RELEASE >= 12, "before that, from_chars is slower than simdjson");

namespace {

bool is_digit(const char *at, const char *end) { return at < end && *at >= '0' && *at <= '9'; }

// from_chars also takes `inf`, `01`, `.5` and `1.`, which JSON does not.
bool starts_json_number(const char *at, const char *end) {
    at += *at == '-';
    if (!is_digit(at, end) || (*at == '0' && is_digit(at + 1, end))) return false;
    while (is_digit(at, end)) at++;
    return at == end || *at != '.' || is_digit(at + 1, end);
}

// `marks` holds `size` bytes, and `values` half as many numbers: each follows a mark.
template <typename Number>
bool read(const char *at, int64_t size, Number *values, char *marks, int64_t counts[2]) {
    int64_t value_count = 0, mark_count = 0;
    char last = ']';  // the last mark, or '0' for a number
    for (const char *end = at + size; at < end;) {
        if (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
            at++;
        } else if (*at == ',' || *at == ']' || (*at == '[' && last != '0')) {
            marks[mark_count++] = last = *at++;
        } else {
            if (last == '0' || last == ']' || !starts_json_number(at, end)) return false;
            Number &value = values[value_count++];
            auto [next, error] = std::from_chars(at, end, value);
            if (error != std::errc()) return false;
            if (next - at == 2 && value == 0) value = 0;  // `-0` is an integer, and has no sign
            at = next, last = '0';
        }
    }
    counts[0] = value_count, counts[1] = mark_count;
    return true;
}

}  // namespace

#define EXPORT(name, Number)                                                                     \
    extern "C" int name(const char *at, int64_t size, Number *values, char *marks, int64_t *n) { \
        return read(at, size, values, marks, n);                                                 \
    }
EXPORT(read_i, int64_t)
EXPORT(read_u, uint64_t)
EXPORT(read_d, double)
