// The vocabulary of a SentencePiece model, as models/sentencepiece.py has it.
#pragma once
#include "tokenising.h"

namespace host {

constexpr Text SPACE = "\xe2\x96\x81", REPLACEMENT = "\xef\xbf\xbd";
enum Kind { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

class Vocabulary {
  public:
    explicit Vocabulary(const Node &node)
        : kinds(node, "kinds"), text_(node.array("text")), ends_(node, "ends") {}

    Text piece(Int id) const {
        const Int start = id ? ends_[id - 1] : 0, end = ends_[id];
        require(0 <= start && start <= end && end <= text_.size);
        return bytes_of(text_).substr(start, end - start);
    }
    std::vector<std::pair<Text, Int>> listed(bool user_defined_only) const {
        std::vector<std::pair<Text, Int>> keys;
        for (Int id = 0; id < kinds.size(); id++)
            if (!user_defined_only || kinds[id] == USER_DEFINED) keys.emplace_back(piece(id), id);
        return keys;
    }

    Items<int32_t> kinds;

  private:
    Tensor text_;
    Items<Int> ends_;
};

// A trie whose nodes are the slots of a hash table, each found by its parent and its label.
class PrefixTree {
  public:
    explicit PrefixTree(std::vector<std::pair<Text, Int>> keys) {
        std::sort(keys.begin(), keys.end());
        Int count = 1;
        Text last;
        for (const auto &[key, id] : keys) {
            count +=
                key.end() - std::mismatch(key.begin(), key.end(), last.begin(), last.end()).first;
            last = key;
        }
        require(count < 1 << 26);
        slots_.resize(2 * count);
        for (const auto &[key, id] : keys) {
            uint32_t node = ROOT;
            for (uint8_t label : key) {
                const uint32_t child = find(node, label);
                slots_[child].parent = node, slots_[child].label = label;
                node = child;
            }
            require(node != ROOT && id < NONE);
            slots_[node].id = id;
        }
    }

    // Gives `use` the length and the id of each key that starts the text, the shortest first.
    template <class Use>
    void prefixes(Text text, Use use) const {
        uint32_t node = ROOT;
        for (size_t at = 0; at < text.size(); at++) {
            if (slots_[node = find(node, text[at])].parent == FREE) return;
            if (slots_[node].id != NONE) use(at + 1, Int(slots_[node].id));
        }
    }
    size_t longest(Text text) const {
        size_t found = 0;
        prefixes(text, [&](size_t length, Int) { found = length; });
        return found;
    }
    // -1 if it is no key.
    Int id_of(Text text) const {
        Int found = -1;
        prefixes(text, [&](size_t length, Int id) { found = length == text.size() ? id : -1; });
        return found;
    }

  private:
    static constexpr uint32_t FREE = UINT32_MAX, ROOT = FREE - 1, NONE = (1 << 24) - 1;
    struct Slot {
        Slot() : parent(FREE), label(0), id(NONE) {}
        uint32_t parent, label : 8, id : 24;
    };
    // The child, or the free slot that it would take.
    uint32_t find(uint32_t parent, uint8_t label) const {
        const uint64_t hash = (uint64_t(parent) << 8 | label) * 0x9e3779b97f4a7c15 >> 32;
        for (uint32_t at = hash * slots_.size() >> 32;; at = at + 1 == slots_.size() ? 0 : at + 1)
            if (const Slot &slot = slots_[at];
                slot.parent == FREE || (slot.parent == parent && slot.label == label))
                return at;
    }

    std::vector<Slot> slots_;
};

}  // namespace host
