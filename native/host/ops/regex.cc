// Regular expressions, on the RE2 inside Python's package of it, which has no headers.
#include "../tokenising.h"

namespace host {
namespace {

// The functions' mangled names say that they take libstdc++'s string_view, which is this.
struct View {
    size_t size;
    const char *data;
};

class Regex {
  public:
    explicit Regex(const Node &node, const char *name = "pattern")
        : destroy_(node.function<void(void *)>("destroy")), match_(node.function<Match>("match")) {
        const std::string pattern = node.text(name);
        alignas(16) char options[ROOM];
        node.function<void(void *, int)>("make_options")(options, QUIET);
        node.function<void(void *, View, const void *)>("make")(
            object_, {pattern.size(), pattern.data()}, options);
    }
    Regex(const Regex &) = delete;
    ~Regex() { destroy_(object_); }

    bool matches(Text text) const { return match(text, 0, ANCHOR_BOTH, nullptr, 0); }
    bool find(Text text, size_t start, View *groups, int count) const {
        return match(text, start, UNANCHORED, groups, count);
    }

  private:
    using Match = bool(const void *, View, size_t start, size_t end, int anchor, View *, int);
    static constexpr int QUIET = 3, UNANCHORED = 0, ANCHOR_BOTH = 2;
    static constexpr size_t ROOM = 2048;  // over ten times the size of either object

    bool match(Text text, size_t start, int anchor, View *groups, int count) const {
        return match_(object_, {text.size(), text.data()}, start, text.size(), anchor, groups,
                      count);
    }

    void (*destroy_)(void *);
    Match *match_;
    alignas(16) char object_[ROOM];
};

// At worst, a search reads the rest of the text once for each piece of the pattern.
Int search_work(Int bytes, Int pattern_size) {
    return 100 + std::min<Int>(bytes * pattern_size, 1 << 20);
}

OP(MatchWhole) {
    const auto regex = std::make_shared<const Regex>(node);
    return for_each_text([regex, size = node.integer("size")](Step &k, Text text) {
        k.spend(search_work(text.size(), size));
        return Bool(regex->matches(text));
    });
}

// Each part of the rewrite is a group, or a literal where its group is -1.
auto match_replacer(const Node &node) {
    const auto regex = std::make_shared<const Regex>(node);
    const std::vector<std::string> literals = node.texts("literals");
    const Ints groups = node.integers("groups");
    require(!groups.empty() && groups.size() == literals.size());
    const int count = 1 + std::max<Int>(*std::max_element(groups.begin(), groups.end()), 0);
    require(count <= 10);
    const Int size = node.integer("size"), everywhere = node.integer("replace_global");
    return [=](Step &k, Text text) -> Text {
        if (text.empty()) text = "";  // RE2 gives no place for a match in a null pointer
        std::string changed;
        const auto add = [&](Text part) {
            k.check_total(changed.size(), changed.size() + part.size());
            changed += part;
        };
        View found[10];
        size_t copied = 0, position = 0, last_end = -1;
        while (position <= text.size()) {
            k.spend(search_work(text.size() - position, size));
            if (!regex->find(text, position, found, count)) break;
            const size_t start = found[0].data - text.data();
            if (!found[0].size && start == last_end) {  // it may not touch the match before it
                Text rest = text.substr(position);
                const bool is_valid = !rest.empty() && take_character(rest) >= 0;
                position = is_valid ? text.size() - rest.size() : position + 1;
                continue;
            }
            add(text.substr(copied, start - copied));
            for (size_t i = 0; i < groups.size(); i++)
                add(groups[i] < 0 ? literals[i]
                                  : Text(found[groups[i]].data, found[groups[i]].size));
            copied = position = last_end = start + found[0].size;
            if (!everywhere) break;
        }
        if (last_end == size_t(-1)) return text;
        add(text.substr(copied));
        return k.copy_of(changed);
    };
}

OP(ReplaceMatches) { return for_each_text(match_replacer(node)); }

// A regular expression that Python has found to be one class of characters.
// Of the characters beyond ASCII, the class has all or none, unless it `needs_ascii`.
OP(ReplaceClass) {
    const std::string members = node.text("members"), rewrite = node.text("rewrite");
    const bool takes_runs = node.integer("takes_runs"), everywhere = node.integer("replace_global"),
               needs_ascii = node.integer("needs_ascii"), needs_utf8 = !is_ascii(members);
    return for_each_text(
        [=, is_member = ByteSet(members), search = match_replacer(node)](Step &k, Text text) {
            if (needs_ascii ? !is_ascii(text) : needs_utf8 && !is_utf8(text))
                return search(k, text);
            return joined(k, rewrite, [&](auto add) {
                Text rest = text;
                do {
                    const size_t start =
                        std::find_if(rest.begin(), rest.end(), std::cref(is_member)) - rest.begin();
                    if (start >= rest.size()) break;
                    size_t end = start + 1;
                    while (end < rest.size() && is_member(rest[end]) &&
                           (takes_runs || is_continuation(rest[end])))
                        end++;
                    add(rest.substr(0, start));
                    rest.remove_prefix(end);
                } while (everywhere);
                add(rest);
            });
        });
}

// The delimiter is one group of the pattern. Each search sees the rest as a whole text.
OP(SplitAtMatches) {
    const auto delimiter = std::make_shared<const Regex>(node),
               kept = node.text("kept").empty() ? nullptr
                                                : std::make_shared<const Regex>(node, "kept");
    const int group = node.integer("group") != 0;
    return [=](Step &k) {
        Tokens tokens(k);
        tokens.add_rows(k[0], [&](Text text) {
            text = text.substr(0, text.find('\0'));
            const auto add = [&](size_t start, size_t end) {
                tokens.add(text.substr(start, end - start), 0, start, end);
            };
            size_t at = 0;
            View found[2];
            while (true) {
                k.spend(200 + 4 * (text.size() - at));
                const Text rest = at < text.size() ? text.substr(at) : "";
                if (!delimiter->find(rest, 0, found, group + 1)) break;
                const size_t taken = found[0].data + found[0].size - rest.data();
                require(taken && found[group].data);
                const size_t start = at + (found[group].data - rest.data()),
                             end = start + found[group].size;
                if (start > at) add(at, start);
                if (kept && kept->matches(text.substr(start, end - start))) add(start, end);
                at += taken;
            }
            if (at < text.size()) add(at, text.size());
        });
        tokens.set_texts(0), tokens.set_offsets(1), k.set_indices(3, tokens.splits);
    };
}

}  // namespace
}  // namespace host
