// Unicode normalisation, on the ICU inside Python's package of it, and BERT's own by a trie.
#include "../tokenising.h"

namespace host {
namespace {

// As in icu_normaliser.py.
struct StringPiece {
    const char *data;
    int32_t size;
};
struct Sink {
    void *methods, *data;
    int32_t room, size, offered, has_overflowed;
};

}  // namespace

OP(NormaliseUnicode) {
    int error = 0;
    const void *normaliser = node.function<void *(int *)>("instance")(&error);
    require(normaliser);
    const auto make_sink = node.function<void(Sink *, char *, int)>("make_sink");
    const auto normalise =
        node.function<void(const void *, uint32_t, StringPiece, Sink *, void *, int *)>(
            "normalise");
    const size_t stretch = node.integer("stretch"), growth = node.integer("growth");
    const bool folds_case = node.integer("folds_case");
    return for_each_text([=](Step &k, Text text) -> Text {
        if (is_ascii(text)) {
            if (!folds_case) return text;
            char *made = k.text(text.size());
            std::transform(text.begin(), text.end(), made,
                           [](char c) { return c >= 'A' && c <= 'Z' ? c | 0x20 : c; });
            return {made, text.size()};
        }
        std::string made, room;
        while (!text.empty()) {
            size_t size = std::min(text.size(), stretch);  // no form joins ASCII to what is before
            while (size < text.size() && text[size] & 0x80) size++;
            if (size > 2 * stretch) return k.leave_to_python(), text;
            k.spend(200 + size * (10 + size / 16));
            room.resize(growth * size);
            Sink sink;
            int error = 0;
            make_sink(&sink, room.data(), room.size());
            normalise(normaliser, 0, {text.data(), int32_t(size)}, &sink, nullptr, &error);
            require(error <= 0 && sink.offered == sink.size);
            append(k, made, Text(room).substr(0, sink.size));
            text.remove_prefix(size);
        }
        return k.copy_of(made);
    });
}

OP(NormaliseByTrie) {
    constexpr Int IS_CHANGED = 1 << 30;
    const Int rule_of_nul = node.integer("rule_of_nul"), has_offsets = node.integer("get_offsets");
    return [=, trie = DoubleArray(node, "trie"), pool = node.text("pool")](Step &k) {
        Text *out = k.make<Text>(0, k[0].of_rank(1).shape);
        Ints offsets, splits{0};
        std::string made;
        for (Int row = 0; row < k[0].size; row++) {
            const Text text = k[0].as<Text>()[row];
            made.clear();
            for (size_t at = 0, start = 0; at < text.size(); start = at) {
                k.spend(10);
                const bool is_nul = !next_character(text, at);
                Text part = text.substr(start, at - start);
                uint32_t found = DoubleArray::ROOT;
                const Int rule = is_nul                   ? rule_of_nul
                                 : trie.walk(found, part) ? trie.value(found)
                                                          : 0;
                const bool is_changed = rule > 0 && rule & IS_CHANGED;
                if (const size_t first = rule >> 6 & 0xffffff; is_changed)
                    part = Text(pool).substr(std::min(first, pool.size()), rule & 63);
                append(k, made, part);
                for (size_t i = 0; has_offsets && i < part.size(); i++)
                    append<Int>(k, offsets, is_changed ? start : start + i);
            }
            if (has_offsets) append<Int>(k, offsets, text.size());
            splits.push_back(offsets.size());
            out[row] = k.copy_of(made);
        }
        k.set_indices(1, offsets), k.set_indices(2, splits);
    };
}

}  // namespace host
