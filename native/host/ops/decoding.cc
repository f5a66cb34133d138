// Ops that read values out of text: numbers, CSV records and base64.
#include <array>

#include "../text.h"

namespace host {
namespace {

// False for an error, and for the rare spellings, which are Python's to judge.
template <class T>
bool read_value(Step &k, Text text, T &value) {
    k.spend(20 + text.size());
    if constexpr (std::is_same_v<T, Text>) {
        return value = text, true;
    } else {
        if (text.size() > 1000) return false;
        text = stripped(text);
        if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
        if (text.empty()) return false;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        return error == std::errc() && end == text.data() + text.size();
    }
}

// Takes a field in quotes from the start of `rest`. Two quotes inside it stand for one.
Text take_quoted(Step &k, Text &rest) {
    size_t end = 1, pairs = 0;
    for (;; end += 2, pairs++) {
        require((end = rest.find('"', end)) != Text::npos);
        if (rest.substr(end + 1, 1) != "\"") break;
    }
    const Text field = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
    if (!pairs) return field;
    char *start = k.text(field.size() - pairs), *at = start;
    for (size_t i = 0; i < field.size(); i += 1 + (field[i] == '"')) *at++ = field[i];
    return {start, field.size() - pairs};
}

constexpr std::array<int8_t, 256> base64_digits() {
    constexpr Text ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    std::array<int8_t, 256> digits{};
    for (int8_t &digit : digits) digit = -1;
    for (int i = 0; i < 64; i++) digits[ALPHABET[i]] = i;
    return digits;
}

}  // namespace

OP(StringToNumber) {
    return with_type<NUMBERS>(node.output(), [](auto zero) -> Kernel {
        return [](Step &k) {
            auto *out = k.make<decltype(zero)>(0, k[0].shape);
            for (Int i = 0; i < k[0].size; i++)
                if (!read_value(k, k[0].as<Text>()[i], out[i])) return k.leave_to_python();
        };
    });
}

OP(DecodeCSV) {
    const std::string delimiter = node.text("field_delim"), missing = node.text("na_value");
    const Ints chosen = node.integers("select_cols");
    const bool has_quotes = node.integer("use_quote_delim");
    require(delimiter.size() == 1 && !ByteSet("\"\r\n")(delimiter[0]));
    require(chosen.empty() || chosen.size() == node.outputs.size());
    return [=, ends_field = ByteSet(delimiter + "\r\n" + (has_quotes ? "\"" : ""))](Step &k) {
        std::vector<Tensor> columns;
        for (int i = 0; i < k.output_count(); i++) {
            require(k[1 + i].size <= 1 && k[1 + i].rank() <= 1);
            columns.push_back(k.make(i, k[0].shape));
        }
        for (Int row = 0; row < k[0].size; row++) {
            Text rest = k[0].as<Text>()[row];
            k.spend(rest.size());
            bool has_more = !rest.empty();
            for (size_t column = 0, place = 0; column < columns.size(); place++) {
                require(has_more);
                Text field;
                if (has_quotes && rest.substr(0, 1) == "\"") {
                    field = take_quoted(k, rest);
                } else {
                    const auto end = std::find_if(rest.begin(), rest.end(), std::cref(ends_field));
                    field = rest.substr(0, end - rest.begin()), rest.remove_prefix(field.size());
                }
                if ((has_more = !rest.empty())) {
                    if (rest[0] != delimiter[0]) return k.leave_to_python();  // as at a line break
                    rest.remove_prefix(1);
                }
                if (!chosen.empty() && chosen[column] != Int(place)) continue;
                const Tensor &fallback = k[1 + column], &out = columns[column++];
                const bool is_read = with_type<NUMBERS, Text>(out.dtype, [&](auto blank) {
                    using T = decltype(blank);
                    if (!field.empty() && field != missing)
                        return read_value(k, field, out.as<T>()[row]);
                    return require(fallback.size), out.as<T>()[row] = *fallback.as<T>(), true;
                });
                if (!is_read) return k.leave_to_python();
            }
            require(!has_more || !chosen.empty());
        }
    };
}

OP(DecodeBase64) {
    return for_each_text([](Step &k, Text text) -> Text {
        static constexpr auto DIGITS = base64_digits();
        if (text.size() % 4 == 0)
            for (int i = 0; i < 2 && !text.empty() && text.back() == '='; i++)
                text.remove_suffix(1);
        require(text.size() % 4 != 1);
        const size_t size = text.size() * 3 / 4;
        char *out = k.text(size);
        for (size_t first = 0, made = 0; first < text.size(); first += 4) {
            int32_t bits = 0;  // negative after a byte that is no digit
            for (size_t i = 0; i < 4; i++)
                bits |= (first + i < text.size() ? DIGITS[uint8_t(text[first + i])] : 0) *
                        (1 << (18 - 6 * i));
            require(bits >= 0);
            for (int shift = 16; shift >= 0 && made < size; shift -= 8) out[made++] = bits >> shift;
        }
        return {out, size};
    });
}

}  // namespace host
