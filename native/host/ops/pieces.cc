// From SentencePiece's ids to pieces and text, and from pieces to ids.
#include "../pieces.h"

namespace host {
namespace {

// Each byte that is not valid UTF-8 is replaced.
void append_mended(Step &k, std::string &made, Text bytes) {
    for (size_t length; !bytes.empty(); bytes.remove_prefix(length)) {
        const bool is_valid = next_character(bytes, length = 0) != MALFORMED;
        append(k, made, is_valid ? bytes.substr(0, length) : (length = 1, REPLACEMENT));
    }
}

void append_unescaped(Step &k, std::string &made, Text piece) {
    for (size_t at; (at = piece.find(SPACE)) != Text::npos; piece.remove_prefix(at + SPACE.size()))
        append(k, made, piece.substr(0, at)), append(k, made, " ");
    append(k, made, piece);
}

}  // namespace

// The first input of each is the model's Python object, which it does not read.
OP_ON_OBJECTS(PiecesOfIds) {
    return [vocabulary = Vocabulary(node)](Step &k) {
        Text *out = k.make<Text>(0, k[1].shape);
        for (Int id : Indices(k[1])) *out++ = vocabulary.piece(id);
    };
}

OP_ON_OBJECTS(IdsOfPieces) {
    const auto tree = std::make_shared<const PrefixTree>(Vocabulary(node).listed(false));
    return [tree, unknown_id = node.integer("unknown_id")](Step &k) {
        int32_t *out = k.make<int32_t>(0, k[1].shape);
        for (Int i = 0; i < k[1].size; i++) {
            const Int id = tree->id_of(k[1].as<Text>()[i]);
            k.spend(50), out[i] = id < 0 ? unknown_id : id;
        }
    };
}

// The marks of a text's start and end are control pieces, which stand for no text.
OP_ON_OBJECTS(DecodePieces) {
    require(node.input(1) == DType::I32);
    const bool drops_space = node.integer("drops_space"), has_start = node.integer("has_start"),
               has_end = node.integer("has_end");
    return [=, vocabulary = Vocabulary(node), unknown = node.text("unknown_surface")](Step &k) {
        if ((k[3].scalar<Bool>() && !has_start) || (k[4].scalar<Bool>() && !has_end))
            return k.leave_to_python();
        const bool is_reversed = k[5].scalar<Bool>();
        const Indices ids(k[1]), splits(k[2].of_rank(1));
        splits.check_splits(ids.size);
        Text *out = k.make<Text>(0, {splits.size - 1});
        std::string made, bytes;
        for (Int row = 0; row + 1 < splits.size; row++, made.clear(), bytes.clear()) {
            for (Int at = splits[row]; at < splits[row + 1]; at++) {
                const Int id = ids[is_reversed ? splits[row] + splits[row + 1] - 1 - at : at];
                const int kind = vocabulary.kinds[id];
                Text piece = vocabulary.piece(id);
                k.spend(20 + piece.size());
                if (kind == BYTE) {
                    uint8_t byte = 0;
                    require(piece.size() == 6);  // as in "<0x0A>"
                    std::from_chars(piece.data() + 3, piece.data() + 5, byte, 16);
                    bytes += byte;
                    continue;
                }
                append_mended(k, made, bytes), bytes.clear();
                if (drops_space && made.empty() && piece.substr(0, SPACE.size()) == SPACE)
                    piece.remove_prefix(SPACE.size());
                if (kind == UNKNOWN)
                    append(k, made, unknown);
                else if (kind != CONTROL)
                    append_unescaped(k, made, piece);
            }
            append_mended(k, made, bytes);
            out[row] = k.copy_of(made);
        }
    };
}

}  // namespace host
