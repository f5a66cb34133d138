// WordPiece: over a lookup table, and over a trie with failure links.
#include <numeric>

#include "../table.h"
#include "../tokenising.h"

namespace host {
namespace {

bool has_token(const Table &table, Text key) {
    const auto id = table.find(key);
    return id && id->find_first_not_of('\xff') != Text::npos;  // an id of -1 is none
}

size_t longest_key(const Table &table) {
    size_t longest = 0;
    const char *at = table.first_entry();
    for (Int i = 0; i < table.count(); i++, at = TableEntry(at).end())
        longest = std::max(longest, TableEntry(at).key.size());
    return longest;
}

// As in models/fast_bert.py.
struct LinkedTrie {
    explicit LinkedTrie(const Node &node)
        : trie(node, "trie"),
          failures(node, "failures"),
          popped(node, "popped"),
          tokens_of_suffix(node, "tokens_of_suffix"),
          suffix(node.text("suffix")),
          unknown(node.text("unknown")),
          spaces(node.array("spaces")),
          alone(node.array("alone")),
          unknown_id(node.integer("unknown_id")),
          suffix_root(node.integer("suffix_root")),
          after_punctuation(node.integer("after_punctuation")),
          max_bytes(node.integer("max_bytes")) {}

    DoubleArray trie;
    Items<uint32_t> failures, popped, tokens_of_suffix;
    std::string suffix, unknown;
    Tensor spaces, alone;
    Int unknown_id, suffix_root, after_punctuation;
    size_t max_bytes;
};

// Adds the pieces of the word that begins at `start`.
class Word {
  public:
    Word(const LinkedTrie &model, Tokens &tokens, Text text, size_t start)
        : model_(model),
          tokens_(tokens),
          text_(text),
          start_(start),
          end_(start),
          first_token_(tokens.all.size()) {}

    bool take(Text path) {
        while (!model_.trie.walk(node_, path))
            if (!follow_link()) return false;
        return true;
    }
    void give_up(size_t end) {
        tokens_.all.resize(first_token_);
        tokens_.add(model_.unknown, model_.unknown_id, start_, end);
    }
    void finish(size_t end) {
        if (node_ == DoubleArray::ROOT) return;
        if (node_ == model_.suffix_root && tokens_.all.size() == first_token_) {
            const Items<uint32_t> &whole = model_.tokens_of_suffix;
            if (whole.size() == 1 && id_of(whole[0]) == model_.unknown_id) return give_up(end);
            for (Int i = 0; i < whole.size(); i++) add(whole[i]);
        }
        while (node_ != model_.suffix_root && node_ != model_.after_punctuation)
            if (!follow_link()) return give_up(end);
    }

  private:
    static Int id_of(uint32_t token) { return token >> 8 & 0x3fffff; }

    bool follow_link() {
        const uint32_t link = model_.failures[2 * Int(node_)],
                       pops = model_.failures[2 * Int(node_) + 1];
        if (link == UINT32_MAX) return false;
        if (const Int token = model_.trie.value(node_); token >= 0)
            add(token);
        else
            for (uint32_t i = 0; i <= (pops & 0xff); i++) add(model_.popped[(pops >> 8) + i]);
        return node_ = link, true;
    }
    void add(uint32_t token) {
        const size_t start = end_;
        const bool is_first = start == start_;
        end_ += (token & 0xff) + 1 + (is_first && token >> 30 ? model_.suffix.size() : 0);
        require(start <= text_.size());
        tokens_.add(is_first ? Text() : Text(model_.suffix),
                    id_of(token) == model_.unknown_id ? Text(model_.unknown)
                                                      : text_.substr(start, end_ - start),
                    id_of(token), start, end_);
    }

    const LinkedTrie &model_;
    Tokens &tokens_;
    Text text_;
    size_t start_, end_, first_token_;
    uint32_t node_ = DoubleArray::ROOT;
};

void add_word(const LinkedTrie &model, Tokens &tokens, Text text) {
    Word word(model, tokens, text, 0);
    bool is_known = text.size() <= model.max_bytes;
    for (size_t at = 0; is_known && at < text.size(); at++)
        is_known = word.take(text.substr(at, 1));
    is_known ? word.finish(text.size()) : word.give_up(text.size());
}

void add_words(const LinkedTrie &model, Tokens &tokens, Text text) {
    const Text spaces = bytes_of(model.spaces), alone = bytes_of(model.alone);
    Int before = MALFORMED, point = MALFORMED;
    for (size_t at = 0, start = 0; at < text.size(); start = at) {
        Word word(model, tokens, text, start);
        size_t after = at;
        for (; at < text.size(); at = after) {
            before = std::exchange(point, next_character(text, after));
            if (after - start > model.max_bytes || !word.take(text.substr(at, after - at))) break;
        }
        if (at == text.size() || is_in(spaces, point)) {
            word.finish(at), at = after;
        } else if (is_in(alone, point) || (at && is_in(alone, before))) {
            at > start ? word.finish(at) : word.give_up(at = after);
        } else {
            Int ahead = MALFORMED;
            for (at = after; at < text.size(); at = after)
                if (is_in(spaces, ahead = next_character(text, after)) || is_in(alone, ahead))
                    break;
            word.give_up(at);
            if (is_in(spaces, ahead)) at = after;
        }
    }
}

}  // namespace

// The second input is the table's Python object, which it does not read.
OP_ON_OBJECTS(WordpieceByTable) {
    const Tensor block = node.array("block");
    const std::string suffix = node.text("suffix_indicator"), unknown = node.text("unknown_token");
    const Int max_bytes = node.integer("max_bytes_per_word"),
              most = node.integer("max_chars_per_token");
    const bool uses_unknown = node.integer("use_unknown_token"),
               splits_unknown = node.integer("split_unknown_characters"),
               gives_splits = node.text("output_row_partition_type") == "row_splits";
    const size_t longest = longest_key(Table(bytes_of(block).data()));
    return [=](Step &k) {
        const Table table(bytes_of(block).data());
        Tokens tokens(k);
        std::vector<size_t> ends;
        std::string key;
        tokens.add_rows(k[0], [&](Text word) {
            const Text whole = uses_unknown ? Text(unknown) : word;
            if (Int(word.size()) > max_bytes) return tokens.add(whole, 0, 0, whole.size());
            for (size_t start = 0, end = 0; start < word.size(); start = end) {
                const Text prefix = start ? Text(suffix) : Text();
                ends.clear();
                do next_character(word, end), ends.push_back(end);
                while (end < word.size() && end - start < longest && Int(ends.size()) != most);
                key.assign(prefix).append(word, start, end - start);
                const auto found = std::find_if(ends.rbegin(), ends.rend(), [&](size_t stop) {
                    k.spend(20 + stop - start);
                    return has_token(table, Text(key).substr(0, prefix.size() + stop - start));
                });
                const bool is_known = found != ends.rend();
                if (!is_known && !splits_unknown) {
                    tokens.all.resize(tokens.splits.back());
                    return tokens.add(whole, 0, 0, word.size());
                }
                end = is_known ? *found : ends[0];
                const Text part = word.substr(start, end - start);
                tokens.add(prefix, is_known || !uses_unknown ? part : Text(unknown), 0, start, end);
            }
        });
        tokens.set_texts(0), tokens.set_offsets(2);
        Ints &rows = tokens.splits;
        if (!gives_splits)
            std::adjacent_difference(rows.begin(), rows.end(), rows.begin()),
                rows.erase(rows.begin());
        k.set_indices(1, rows);
    };
}

OP(WordpieceByTrie) {
    const auto add = node.integer("splits_words") ? add_words : add_word;
    return [add, model = LinkedTrie(node)](Step &k) {
        Tokens tokens(k);
        tokens.add_rows(k[0].of_rank(1), [&](Text text) { add(model, tokens, text); });
        tokens.set_texts(0), tokens.set(1, &Token::id), tokens.set_offsets(3);
        k.set_indices(2, tokens.splits);
    };
}

}  // namespace host
