// What the tokenisers of TensorFlow Text share. engine/ops/tokenisers/ defines their answers.
#pragma once
#include "text.h"

namespace host {

constexpr Int MALFORMED = -1;

// The code point at `at`, which moves on. As in ICU, a sequence that is cut short is one character.
inline Int next_character(Text text, size_t &at) {
    const uint8_t lead = text[at++];
    if (lead < 0x80) return lead;
    if (lead < 0xc2 || lead > 0xf4) return MALFORMED;
    const int trailing = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    Int point = lead & 0x3f >> trailing;
    for (int i = 0; i < trailing; i++, low = 0x80, high = 0xbf) {
        if (at == text.size() || uint8_t(text[at]) < low || uint8_t(text[at]) > high)
            return MALFORMED;
        point = point << 6 | (text[at++] & 0x3f);
    }
    return point;
}

inline Text bytes_of(const Tensor &array) {
    return {reinterpret_cast<const char *>(array.as<uint8_t>()), size_t(array.size)};
}

// Whether a bitmap of code points has this one.
inline bool is_in(Text bits, Int point) {
    return is_below(point, 8 * bits.size()) && bits[point >> 3] >> (point & 7) & 1;
}

// An array among a node's attributes. A model cannot lead a read outside it.
template <class T>
class Items {
  public:
    Items(const Node &node, const char *name) : array_(node.array(name)), items_(array_.as<T>()) {}
    T operator[](Int index) const { return require(is_below(index, size())), items_[index]; }
    Int size() const { return array_.size; }

  private:
    Tensor array_;
    const T *items_;
};

// A trie as models/trie.py has it.
class DoubleArray {
  public:
    static constexpr uint32_t ROOT = 0;
    DoubleArray(const Node &node, const char *name) : units_(node, name) {}

    // Leaves `node` as it is unless the whole path is there.
    bool walk(uint32_t &node, Text path) const {
        uint32_t at = node;
        for (uint8_t label : path)
            if ((units_[at = base(at) ^ label] & (IS_VALUE | 0xff)) != label) return false;
        return node = at, true;
    }
    // -1 if no key ends there.
    Int value(uint32_t node) const {
        return units_[node] & 0x100 ? Int(units_[base(node)] & ~IS_VALUE) : -1;
    }
    // Gives `use` the length and the value of each key that starts the text, the shortest first.
    template <class Use>
    void prefixes(Text text, Use use) const {
        uint32_t node = ROOT;
        for (size_t at = 0; at < std::min(text.size(), LONGEST_KEY); at++) {
            if (!walk(node, {text.data() + at, 1})) return;
            if (const Int found = value(node); found >= 0) use(at + 1, found);
        }
    }

  private:
    static constexpr uint32_t IS_VALUE = 1u << 31;
    static constexpr size_t LONGEST_KEY = 2048;
    uint32_t base(uint32_t node) const {
        const uint32_t unit = units_[node];
        return node ^ unit >> 10 << ((unit & 0x200) >> 6);
    }

    Items<uint32_t> units_;
};

// Adds to a list whose length a request chooses, within the limit on memory.
template <class T>
void append(Step &k, std::vector<T> &list, const T &item) {
    if (list.size() == list.capacity()) k.check_room(list.size() * sizeof(T));
    list.push_back(item);
}

inline void append(Step &k, std::string &text, Text part) {
    if (text.size() + part.size() > text.capacity()) k.check_room(text.size() + part.size());
    text += part;
}

struct Token {
    Text text;
    Int id, start, end;
};

// The tokens of all rows.
class Tokens {
  public:
    explicit Tokens(Step &k) : k_(k) { all.reserve(64); }

    // Calls `split` with each string, and ends a row after it.
    template <class Split>
    void add_rows(const Tensor &strings, Split split) {
        for (Int row = 0; row < strings.size; row++) {
            const Text text = strings.as<Text>()[row];
            k_.spend(20 + 10 * text.size());
            split(text);
            splits.push_back(all.size());
        }
    }
    void add(Text text, Int id, Int start, Int end) {
        k_.spend(20), append(k_, all, {text, id, start, end});
    }
    // One whose text is a prefix and a part.
    void add(Text prefix, Text part, Int id, Int start, Int end) {
        const auto parts = [&](auto take) { take(prefix), take(part); };
        add(prefix.empty() ? part : joined(k_, "", parts), id, start, end);
    }

    void set_texts(int output) const {
        Text *out = k_.make<Text>(output, {Int(all.size())});
        for (const Token &token : all) *out++ = token.text;
    }
    void set(int output, Int Token::*field) const {
        const Tensor &made = k_.make(output, {Int(all.size())});
        with_type<INDICES>(made.dtype, [&](auto zero) {
            auto *out = made.as<decltype(zero)>();
            for (const Token &token : all) *out++ = token.*field;
        });
    }
    void set_offsets(int first) const { set(first, &Token::start), set(first + 1, &Token::end); }

    std::vector<Token> all;
    Ints splits{0};

  private:
    Step &k_;
};

}  // namespace host
