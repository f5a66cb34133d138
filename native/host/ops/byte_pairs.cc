// Byte-pair merging by rank, as byte_pairs.py defines it.
#include <queue>

#include "../table.h"
#include "../tokenising.h"

namespace host {
namespace {

struct Part {
    Int start, before, after;  // `after` is -1 once it has joined the one before
};

struct Pair {
    Int rank, left, end;
    bool operator<(const Pair &other) const {
        return std::pair(rank, left) > std::pair(other.rank, other.left);
    }
};

template <class Rank>
Text merged(Step &k, Text word, const std::vector<std::string> &alphabet, const Table &ranks) {
    k.check_room(times(word.size(), sizeof(Part) + sizeof(Pair)));
    std::string text, key;
    std::vector<Part> parts;
    parts.reserve(word.size() + 1);
    const auto add_part = [&] {
        const Int place = parts.size();
        parts.push_back({Int(text.size()), place - 1, place + 1});
    };
    for (uint8_t byte : word)
        if (!alphabet[byte].empty()) add_part(), append(k, text, alphabet[byte]);
    const Int count = parts.size();
    add_part();
    const auto text_of = [&](Int part) {
        return Text(text).substr(parts[part].start,
                                 parts[parts[part].after].start - parts[part].start);
    };
    std::priority_queue<Pair> agenda;
    const auto offer = [&](Int left) {
        if (left < 0 || parts[left].after == count) return;
        key.assign(text_of(left)).append(" ").append(text_of(parts[left].after));
        k.spend(60 + key.size());
        if (const auto found = ranks.find(key)) {
            Rank rank;
            require(found->size() == sizeof rank), std::memcpy(&rank, found->data(), sizeof rank);
            agenda.push({rank, left, parts[parts[left].after].after});
        }
    };
    for (Int left = 0; left < count; left++) offer(left);
    while (!agenda.empty()) {
        const auto [rank, left, end] = agenda.top();
        agenda.pop();
        const Int right = parts[left].after;
        if (right < 0 || right == count || parts[right].after != end) continue;
        parts[left].after = end, parts[end].before = left, parts[right].after = -1;
        offer(parts[left].before), offer(left);
    }
    key.clear();
    for (Int part = 0; part < count; part = parts[part].after)
        key.append(part ? " " : "").append(text_of(part));
    return k.copy_of(key);
}

}  // namespace

// The second input is the table's Python object, which it does not read.
OP_ON_OBJECTS(MergeByPackedRanks) {
    const std::vector<std::string> alphabet = node.texts("alphabet");
    require(alphabet.size() == 256);
    return with_type<INDICES>(node.input(2), [&](auto zero) {
        return for_each_text([alphabet, block = node.array("block")](Step &k, Text word) {
            return merged<decltype(zero)>(k, word, alphabet, Table(bytes_of(block).data()));
        });
    });
}

}  // namespace host
