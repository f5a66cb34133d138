// SentencePiece's best segmentation, as segmenting.py and fast_sentencepiece.py define it.
#include <queue>

#include "../pieces.h"

namespace host {
namespace {

bool ends_with(Text text, Text end) {
    return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

// The first byte alone gives it.
size_t character_size(Text text) {
    const uint8_t lead = text[0];
    return std::min<size_t>(1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0), text.size());
}

// What both forms do to a text before they cut it.
struct Normaliser {
    explicit Normaliser(const Node &node)
        : rules(node, "rules"),
          pool(node.array("pool")),
          adds_space(node.integer("adds_space")),
          trims(node.integer("trims")),
          escapes(node.integer("escapes")) {}

    // The length of the longest match, or 0. `made` gets what replaces it.
    size_t replace(Text text, Text &made) const {
        size_t length = 0, place = 0;
        rules.prefixes(text, [&](size_t size, Int value) { length = size, place = value; });
        if (!length) return 0;
        require(is_below(place, pool.size));
        made = bytes_of(pool).substr(place);
        return made = made.substr(0, made.find('\0')), length;
    }

    DoubleArray rules;
    Tensor pool;
    bool adds_space, trims, escapes;
};

struct Segment {
    size_t end;
    Int id;
};
using Segments = std::vector<Segment>;

// The best way so far to a place in the text.
struct Arrival {
    float score = 0;
    int32_t id = -1;
    Int start = -1;
};

class Model : public Vocabulary {
  public:
    explicit Model(const Node &node)
        : Vocabulary(node),
          spec_(node),
          scores_(node, "scores"),
          all_(listed(false)),
          user_defined_(listed(true)),
          byte_ids_(node.integers("byte_ids")),
          unknown_id_(node.integer("unknown_id")),
          unknown_score_(node.real("unknown_score")),
          top_score_(node.real("top_score")),
          is_unigram_(node.integer("is_unigram")),
          space_is_suffix_(node.integer("space_is_suffix")) {
        require(byte_ids_.empty() || byte_ids_.size() == 256);
    }

    void encode(Step &k, Text given, Tokens &tokens) const {
        Ints origins;
        const Text text = k.copy_of(normalised(k, given, origins));
        size_t start = 0, first = 0;  // of this segment, and of a run of unknown ones
        for (const auto [end, id] : is_unigram_ ? unigram(k, text) : byte_pairs(k, text)) {
            if (id == unknown_id_ && !byte_ids_.empty()) {
                for (size_t at = start; at < end; at++) {
                    const Int byte = byte_ids_[uint8_t(text[at])];
                    tokens.add(piece(byte), byte, origins[start],
                               origins[at + 1 < end ? start : end]);
                }
            } else {
                if (id != unknown_id_) first = start;
                if (first < start) tokens.all.pop_back();
                tokens.add(text.substr(first, end - first), id, origins[first], origins[end]);
                if (id != unknown_id_) first = end;
            }
            start = end;
        }
    }

  private:
    bool is_used(Int id) const { return kinds[id] == NORMAL || kinds[id] == USER_DEFINED; }

    std::string normalised(Step &k, Text text, Ints &origins) const {
        const Text space = spec_.escapes ? SPACE : " ";
        std::string made;
        origins.reserve(std::min<size_t>(2 * text.size() + 4, 4096));
        const auto add = [&](Text part, Int origin) {
            for (size_t i = 0; i < part.size(); i++) append(k, origins, origin);
            made += part;
        };
        bool has_begun = false, follows_space = spec_.trims;
        for (size_t start = 0, length; start < text.size(); start += length) {
            k.spend(20);
            const Text rest = text.substr(start);
            Text part = rest.substr(0, length = user_defined_.longest(rest));
            if (!length && !(length = spec_.replace(rest, part))) {
                const bool is_valid = next_character(rest, length) != MALFORMED;
                part = is_valid ? rest.substr(0, length) : (length = 1, REPLACEMENT);
            }
            if (!has_begun && spec_.trims && part == " ") continue;
            if (!std::exchange(has_begun, true) && spec_.adds_space && !space_is_suffix_)
                add(space, start);
            if (follows_space)
                part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
            for (const char &c : part) add(c == ' ' ? space : Text(&c, 1), start);
            if (!part.empty()) follows_space = spec_.trims && part.back() == ' ';
        }
        Int end = text.size();
        while (spec_.trims && ends_with(made, space)) {
            made.resize(made.size() - space.size());
            end = origins[made.size()], origins.resize(made.size());
        }
        if (has_begun && spec_.adds_space && space_is_suffix_) add(space, end);
        origins.push_back(end);
        return made;
    }

    Segments unigram(Step &k, Text text) const {
        std::vector<Arrival> best = k.scratch<Arrival>(text.size() + 1);
        for (size_t start = 0, size; start < text.size(); start += size) {
            k.spend(50);
            const auto offer = [&](size_t length, Int id, double score) {
                if (Arrival &to = best[start + length]; to.start < 0 || score > to.score)
                    to = {float(score), int32_t(id), Int(start)};
            };
            const float before = best[start].score;
            bool is_covered = false;
            size = character_size(text.substr(start));
            all_.prefixes(text.substr(start), [&](size_t length, Int id) {
                if (!is_used(id)) return;
                offer(length, id,
                      before + (kinds[id] == NORMAL ? scores_[id] : length * top_score_ - 0.1));
                is_covered |= length == size;
            });
            if (!is_covered) offer(size, unknown_id_, before + unknown_score_);
        }
        Segments found;
        for (size_t end = text.size(); end; end = best[end].start)
            found.push_back({end, best[end].id});
        std::reverse(found.begin(), found.end());
        return found;
    }

    Segments byte_pairs(Step &k, Text text) const {
        struct Symbol {
            Int before = -1, end = -1;  // an end of -1: none starts here
            bool is_frozen = false;
        };
        struct Pair {
            float score;
            Int start, middle, end;
            bool operator<(const Pair &other) const {
                return score < other.score || (score == other.score && start > other.start);
            }
        };
        const Int size = text.size();
        k.check_room(times(size, sizeof(Pair)));
        std::vector<Symbol> symbols = k.scratch<Symbol>(size + 1);
        std::priority_queue<Pair> agenda;
        const auto offer = [&](Int middle) {
            k.spend(50);
            const Int start = symbols[middle].before, end = symbols[middle].end;
            if (start < 0 || end < 0 || symbols[start].is_frozen || symbols[middle].is_frozen)
                return;
            const Int id = all_.id_of(text.substr(start, end - start));
            if (id >= 0 && kinds[id] == UNUSED) k.leave_to_python();
            if (id >= 0 && is_used(id)) agenda.push({scores_[id], start, middle, end});
        };
        for (Int start = 0; start < size; start = symbols[start].end) {
            const size_t frozen = user_defined_.longest(text.substr(start));
            symbols[start].end = start + (frozen ? frozen : character_size(text.substr(start)));
            symbols[start].is_frozen = frozen, symbols[symbols[start].end].before = start;
            offer(start);
        }
        while (!agenda.empty()) {
            const Pair pair = agenda.top();
            agenda.pop();
            if (symbols[pair.start].end != pair.middle || symbols[pair.middle].end != pair.end)
                continue;
            symbols[pair.start].end = pair.end, symbols[pair.end].before = pair.start;
            symbols[pair.middle].end = -1;
            offer(pair.start), offer(pair.end);
        }
        Segments found;
        for (Int start = 0, end; start < size; start = end) {
            const Int id = all_.id_of(text.substr(start, (end = symbols[start].end) - start));
            require(id < 0 || kinds[id] != CONTROL);
            found.push_back({size_t(end), id < 0 ? unknown_id_ : id});
        }
        return found;
    }

    Normaliser spec_;
    Items<float> scores_;
    PrefixTree all_, user_defined_;
    Ints byte_ids_;
    Int unknown_id_;
    float unknown_score_, top_score_;
    bool is_unigram_, space_is_suffix_;
};

std::string simply_normalised(Step &k, const Normaliser &spec, Text given) {
    const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
    std::string text(spec.adds_space && !given.empty(), ' '), replaced;
    append(k, text, given);
    for (Text rest = text; !rest.empty();) {
        Text part = rest.substr(0, 1);
        rest.remove_prefix(std::max<size_t>(spec.replace(rest, part), 1));
        k.spend(10), append(k, replaced, part);
    }
    text.clear();
    for (auto at = replaced.begin(), end = at; at != replaced.end(); at = end) {
        end = spec.trims && is_blank(*at) ? std::find_if_not(at, replaced.end(), is_blank) : at + 1;
        if (spec.trims && is_blank(*at) && end == replaced.end()) break;
        append(k, text, spec.escapes && is_blank(*at) ? SPACE : end - at > 1 ? " " : Text(&*at, 1));
    }
    return text;
}

// The last three inputs are add_bos, add_eos and reverse.
template <class Encode>
void add_marked_rows(Step &k, Tokens &tokens, Token start, Token end, Encode encode) {
    const bool has_start = k[4].scalar<Bool>(), has_end = k[5].scalar<Bool>(),
               is_reversed = k[6].scalar<Bool>();
    tokens.add_rows(k[1], [&](Text text) {
        if (has_start) tokens.add(start.text, start.id, 0, 0);
        encode(text);
        if (has_end) tokens.add(end.text, end.id, 0, 0);
        if (is_reversed) std::reverse(tokens.all.begin() + tokens.splits.back(), tokens.all.end());
    });
}

}  // namespace

// The first input is the model's Python object, which it does not read.
OP_ON_OBJECTS(EncodePieces) {
    const auto model = std::make_shared<const Model>(node);
    const Int start_id = node.integer("start_id"), end_id = node.integer("end_id"),
              unknown_id = node.integer("unknown_id");
    return [=](Step &k) {
        require(!(k[4].scalar<Bool>() && start_id == unknown_id) &&
                !(k[5].scalar<Bool>() && end_id == unknown_id));
        if (k[3].rank()) return k.leave_to_python();
        Tokens tokens(k);
        add_marked_rows(k, tokens, {model->piece(start_id), start_id},
                        {model->piece(end_id), end_id},
                        [&](Text text) { model->encode(k, text, tokens); });
        k.dtype() == DType::String ? tokens.set_texts(0) : tokens.set(0, &Token::id);
        k.set_indices(1, tokens.splits);
        if (k.output_count() > 2) tokens.set_offsets(2);
    };
}

OP(EncodePiecesSimply) {
    const Int start_id = node.integer("start_id"), end_id = node.integer("end_id"),
              unknown_id = node.integer("unknown_id"), id_offset = node.integer("id_offset");
    const float unknown_score = node.real("unknown_score");
    return [=, spec = Normaliser(node), pieces = DoubleArray(node, "pieces"),
            scores = Items<float>(node, "scores")](Step &k) {
        Tokens tokens(k);
        add_marked_rows(k, tokens, {{}, start_id}, {{}, end_id}, [&](Text given) {
            const std::string text = simply_normalised(k, spec, given);
            std::vector<Arrival> best = k.scratch<Arrival>(text.size() + 1);
            for (size_t at = 0; at < text.size(); at++) {
                k.spend(30);
                const Arrival here = best[at];
                if (at && here.start < 0) continue;
                const auto offer = [&](size_t length, Int id, float score, Int start) {
                    if (Arrival &to = best[at + length];
                        to.start < 0 || to.score < here.score + score)
                        to = {here.score + score, int32_t(id), start};
                };
                if (unknown_id >= 0)
                    offer(1, unknown_id, unknown_score, here.id == unknown_id ? here.start : at);
                pieces.prefixes(Text(text).substr(at),
                                [&](size_t length, Int id) { offer(length, id, scores[id], at); });
            }
            const size_t first = tokens.all.size();
            for (size_t at = text.size(); at && best[at].start >= 0; at = best[at].start)
                tokens.add({}, best[at].id + (best[at].id == unknown_id ? 0 : id_offset), 0, 0);
            std::reverse(tokens.all.begin() + first, tokens.all.end());
        });
        tokens.set(0, &Token::id), k.set_indices(1, tokens.splits);
    };
}

}  // namespace host
