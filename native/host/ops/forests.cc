// Decision forests. engine/ops/forests/forest.py describes the arrays, and checks them at the load.
#include <cmath>

#include "../kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace host {
namespace {

constexpr Int FEW_CATEGORIES = 30;
constexpr Int MOST_PATHS = 256;  // pairs of a row and a tree that are followed together
constexpr Int LANES = 8;
constexpr Int SCANNED_LEAVES = 64, SCANNED_CATEGORIES = 1024;
constexpr float MAX_EXPONENT = 19;

enum Kind : int32_t { CATEGORY, SET, SORTED_SET, OBLIQUE };
enum Link { IDENTITY, SIGMOID, SOFTMAX, EXP, CLAMP, EXP2 };

struct Split {
    int32_t slot, mask, bound, skipped;
};

struct Test {
    Kind kind;
    int32_t source, start, count, if_missing;
    float threshold;
};

struct Trees {
    explicit Trees(const Node &node)
        : numbers(node.integer("numbers")),
          booleans(node.integer("booleans")),
          rounds_booleans(node.integer("rounds_booleans")),
          category_counts(node.array("category_counts")),
          item_counts(node.array("item_counts")),
          starts(node.array("starts")),
          splits(node.array("splits")),
          first_leaves(node.array("first_leaves")),
          tests(node.array("tests")),
          bitmaps(node.array("bitmaps")),
          term_features(node.array("term_features")),
          term_factors(node.array("term_factors")) {}

    Int count() const { return starts.size - 1; }
    Int slots() const { return 2 * numbers + booleans + category_counts.size; }

    Int numbers, booleans;
    bool rounds_booleans;
    Tensor category_counts, item_counts, starts, splits, first_leaves, tests, bitmaps;
    Tensor term_features, term_factors;
};

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))
typedef int32_t Lanes __attribute__((vector_size(32), aligned(1), may_alias));
constexpr int VECTOR_BITS = 256;

// All ones where the bit at that place, modulo VECTOR_BITS, is set.
AVX2 inline Lanes bits_at(Lanes bitmap, Lanes places) {
    const __m256i words = _mm256_permutevar8x32_epi32(__m256i(bitmap), __m256i(places >> 5));
    return Lanes(_mm256_sllv_epi32(words, __m256i(~places & 31))) >> 31;
}
#endif

int32_t code_of(int32_t value, int32_t count) {
    return (value < -1 || value >= count ? 0 : value) + 1;
}

// The number of rows, once the inputs are found to fit the forest.
Int count_rows(const Trees &trees, const Step &k) {
    const Int widths[] = {trees.numbers, trees.booleans, trees.category_counts.size};
    const Int sets = trees.item_counts.size, items = k[3].of_rank(1).size;
    const Int *item_splits = k[4].of_rank(1).as<Int>(), *row_splits = k[5].of_rank(1).as<Int>();
    Int rows = sets ? k[5].size - 1 : -1;
    require(!sets || rows >= 0);
    for (int i = 0; i < 3; i++) {
        require(k[i].of_rank(2).shape[1] == widths[i]);
        if (widths[i]) require(rows < 0 || rows == k[i].rows()), rows = k[i].rows();
    }
    if (sets && rows) {
        const Int cells = times(rows, sets);
        require(k[4].size > cells && item_splits[0] >= 0 && item_splits[cells] <= items);
        require(std::is_sorted(item_splits, item_splits + cells + 1));
        for (Int row = 0; row < rows; row++) require(row_splits[row] == row * sets);
    }
    return std::max<Int>(rows, 0);
}

// Finds the leaves of up to MOST_PATHS rows.
class Search {
  public:
    Search(const Trees &trees, Step &k, Int most_rows)
        : trees_(trees),
          k_(k),
          stride_(most_rows < LANES ? most_rows : (most_rows + LANES - 1) / LANES * LANES),
          slots_(k.scratch<int32_t>(times(std::max<Int>(trees.slots(), 1), stride_))),
          starts_(trees.starts.as<int32_t>()),
          splits_(reinterpret_cast<const Split *>(trees.splits.as<int32_t>())),
          tests_(reinterpret_cast<const Test *>(trees.tests.as<int32_t>())),
          bitmaps_(trees.bitmaps.as<uint8_t>()) {}

    // Calls `use(tree, leaves)` for each tree in order, with a leaf for each row.
    template <class Use>
    void run(Int first_row, Int rows, Use use) {
        first_row_ = first_row, rows_ = rows;
        fill_slots();
        alignas(32) int32_t leaves[MOST_PATHS];
        for (Int tree = 0, taken; tree < trees_.count(); tree += taken) {
            taken = 1;
            if (is_scanned(tree)) {
                scan(tree, leaves);
            } else {
                const Int most = std::min(MOST_PATHS / rows, trees_.count() - tree);
                while (taken < most && !is_scanned(tree + taken)) taken++;
                walk(tree, taken, leaves);
            }
            for (Int i = 0; i < taken; i++) use(tree + i, leaves + i * rows);
            k_.spend(std::exchange(work_, 0) + taken * rows);
        }
    }

  private:
    void fill_slots() {
        int32_t *slot = slots_.data();
        const Int numbers = trees_.numbers, booleans = trees_.booleans;
        const Int categories = trees_.category_counts.size;
        for (Int feature = 0; feature < numbers; feature++, slot += 2 * stride_) {
            const float *given = k_[0].as<float>() + first_row_ * numbers + feature;
            for (Int row = 0; row < rows_; row++) {
                int32_t bits;
                std::memcpy(&bits, given + row * numbers, sizeof bits);
                const int32_t key = bits < 0 ? -(bits & INT32_MAX) : bits;
                const bool is_missing = std::isnan(given[row * numbers]);
                slot[row] = is_missing ? INT32_MIN : key;
                slot[stride_ + row] = is_missing ? INT32_MAX : key;
            }
        }
        for (Int feature = 0; feature < booleans; feature++, slot += stride_) {
            const float *given = k_[1].as<float>() + first_row_ * booleans + feature;
            for (Int row = 0; row < rows_; row++) {
                const float x = given[row * booleans];
                slot[row] = std::isnan(x) ? 1 : 2 << (trees_.rounds_booleans ? x >= 0.5f : x != 0);
            }
        }
        for (Int feature = 0; feature < categories; feature++, slot += stride_) {
            const int32_t *given = k_[2].as<int32_t>() + first_row_ * categories + feature;
            const int32_t count = trees_.category_counts.as<int32_t>()[feature];
            for (Int row = 0; row < rows_; row++) {
                const int32_t code = code_of(given[row * categories], count);
                slot[row] = count <= FEW_CATEGORIES ? 1 << code : code;
            }
        }
    }

#ifdef __x86_64__
    bool is_scanned(Int tree) const {
        const Int leaves = starts_[tree + 1] - starts_[tree];
        return HAS_AVX2 && rows_ >= LANES && leaves <= SCANNED_LEAVES;
    }

    // Tries every split of a small tree on every row, which costs less than following each row.
    // A row's leaf is the first of the subtree that it has reached, so in pre-order it is at a
    // split if that is the split's first leaf too.
    AVX2 void scan(Int tree, int32_t *found) {
        const int32_t *first_leaves = trees_.first_leaves.as<int32_t>(), *slots = slots_.data();
        const Int begin = starts_[tree] - tree, end = starts_[tree + 1] - tree - 1;
        const Int stride = stride_, vectors = (rows_ + LANES - 1) / LANES;
        Lanes *leaves = reinterpret_cast<Lanes *>(found);
        std::fill_n(found, vectors * LANES, starts_[tree]);
        for (Int at = begin; at < end; at++) {
            const auto [slot, mask, bound, skipped] = splits_[at];
            const int32_t leaf = first_leaves[at];
            if (slot >= 0) {
                const Lanes *x = reinterpret_cast<const Lanes *>(slots + slot * stride);
                for (Int i = 0; i < vectors; i++)
                    leaves[i] += (leaves[i] == leaf) & (((x[i] & mask) > bound) & skipped);
            } else if (const Test test = tests_[~slot];
                       test.kind == CATEGORY && test.count <= SCANNED_CATEGORIES) {
                const Lanes *codes = reinterpret_cast<const Lanes *>(slots + test.source * stride);
                const Lanes *bitmaps = reinterpret_cast<const Lanes *>(bitmaps_ + test.start);
                for (int32_t part = 0; part < test.count / VECTOR_BITS; part++) {
                    const Lanes bitmap = bitmaps[part];
                    for (Int i = 0; i < vectors; i++) {
                        Lanes holds = bits_at(bitmap, codes[i]);
                        if (test.count > VECTOR_BITS) holds &= codes[i] >> 8 == part;
                        leaves[i] += (leaves[i] == leaf) & (holds & skipped);
                    }
                }
            } else {  // other tests are dear, so only the rows that are here take them
                for (Int first = 0; first < rows_; first += 64) {
                    uint64_t here = 0;
                    for (Int row = first; row < std::min(first + 64, rows_); row += LANES)
                        here |= uint64_t(_mm256_movemask_ps(__m256(leaves[row / LANES] == leaf)))
                                << (row - first);
                    for (; here; here &= here - 1)
                        if (const Int row = first + __builtin_ctzll(here); row < rows_)
                            found[row] += passes(test, row) * skipped;
                }
            }
        }
        work_ += (end - begin) * vectors;
    }
#else
    bool is_scanned(Int) const { return false; }
    void scan(Int, int32_t *) {}
#endif

    // Takes all paths one step at a time, in passes without branches, so that their waits for
    // memory overlap.
    void walk(Int first_tree, Int count, int32_t *found) {
        int32_t at[MOST_PATHS], below[MOST_PATHS];  // the split, and the leaves under it
        int32_t rows[MOST_PATHS], holds[MOST_PATHS] = {};
        int32_t live[MOST_PATHS], tested[MOST_PATHS];  // lists of paths
        Int lives = 0;
        for (Int tree = first_tree, path = 0; tree < first_tree + count; tree++) {
            const int32_t leaf = starts_[tree], leaves = starts_[tree + 1] - leaf;
            for (Int row = 0; row < rows_; row++, path++) {
                at[path] = leaf - tree, below[path] = leaves, rows[path] = row, found[path] = leaf;
                if (leaves > 1) live[lives++] = path;
            }
        }
        const int32_t *slots = slots_.data();
        const Split *splits = splits_;
        const Int stride = stride_;
        while (lives) {
            Int tests = 0, kept = 0;
            if (trees_.tests.size)
                for (Int i = 0; i < lives; i++)
                    tested[tests] = live[i], tests += splits[at[live[i]]].slot < 0;
            for (Int i = 0; i < tests; i++)
                holds[tested[i]] = passes(tests_[~splits[at[tested[i]]].slot], rows[tested[i]]);
            for (Int i = 0; i < lives; i++) {
                const int32_t path = live[i];
                const auto [slot, mask, bound, skipped] = splits[at[path]];
                const int32_t is_test = slot >> 31,
                              x = slots[(slot & ~is_test) * stride + rows[path]];
                const int32_t all = -((is_test & holds[path]) | (~is_test & ((x & mask) > bound)));
                at[path] += 1 + (all & (skipped - 1));
                below[path] = skipped + (all & (below[path] - 2 * skipped));
                found[path] += all & skipped;
            }
            for (Int i = 0; i < lives; i++) {
                const int32_t path = live[kept] = live[i];
                kept += below[path] > 1;
            }
            work_ += 2 * std::exchange(lives, kept);
        }
    }

    bool is_in_bitmap(const Test &test, int32_t code) const {
        const bool is_inside = code < test.count;
        code *= is_inside;
        return is_inside & (bitmaps_[test.start + (code >> 3)] >> (code & 7));
    }

    bool passes(const Test &test, Int row) {
        if (test.kind == CATEGORY) return is_in_bitmap(test, slots_[test.source * stride_ + row]);
        row += first_row_;
        return test.kind == OBLIQUE ? reaches(test, row) : has_item(test, row);
    }

    __attribute__((noinline)) bool has_item(const Test &test, Int row) {
        const Int *bounds = k_[4].as<Int>() + row * trees_.item_counts.size + test.source;
        const int32_t *items = k_[3].as<int32_t>();
        const int32_t count = trees_.item_counts.as<int32_t>()[test.source];
        k_.spend(bounds[1] - bounds[0]);  // at once, for the request chooses how much
        int32_t least = 0;
        for (Int at = bounds[0]; at < bounds[1]; at++) {
            const int32_t code = code_of(items[at], count);
            if (code >= least && is_in_bitmap(test, code)) return true;
            if (!code && at == bounds[0]) break;  // the whole set is missing
            if (test.kind == SORTED_SET) least = std::max(least, code);
        }
        return false;
    }

    __attribute__((noinline)) bool reaches(const Test &test, Int row) {
        const float *numbers = k_[0].as<float>() + row * trees_.numbers;
        const int32_t *features = trees_.term_features.as<int32_t>() + test.start;
        const float *factors = trees_.term_factors.as<float>() + 2 * Int(test.start);
        work_ += test.count;
        float sum = 0;
        for (Int term = 0; term < test.count; term++) {
            float x = numbers[features[term]];
            if (std::isnan(x) && std::isnan(x = factors[2 * term + 1])) return test.if_missing;
            sum += factors[2 * term] * x;
        }
        return sum >= test.threshold;
    }

    const Trees &trees_;
    Step &k_;
    const Int stride_;
    std::vector<int32_t> slots_;  // a row of `stride_` for each slot
    const int32_t *starts_;
    const Split *splits_;
    const Test *tests_;
    const uint8_t *bitmaps_;
    Int first_row_ = 0, rows_ = 0, work_ = 0;
};

// Calls `use(tree, leaves, first_row, rows)`. Each row meets the trees in their order.
template <class Use>
void for_each_leaf(const Trees &trees, Step &k, Int rows, Use use) {
    Search search(trees, k, std::min(rows, MOST_PATHS));
    for (Int first = 0; first < rows; first += MOST_PATHS) {
        const Int count = std::min(MOST_PATHS, rows - first);
        search.run(first, count,
                   [&](Int tree, const int32_t *leaves) { use(tree, leaves, first, count); });
    }
}

void apply_link(Link link, float *x, Int width) {
    float total = 0;
    for (Int i = 0; i < width; i++) {
        if (link == SIGMOID) x[i] = 1 / (1 + std::exp(-x[i]));
        if (link == SOFTMAX) total += x[i] = std::exp(x[i]);
        if (link == EXP) x[i] = std::exp(std::clamp(x[i], -MAX_EXPONENT, MAX_EXPONENT));
        if (link == CLAMP) x[i] = std::clamp(x[i], 0.f, 1.f);
        if (link == EXP2) x[i] = std::exp2(x[i]);
    }
    if (link == SOFTMAX)
        for (Int i = 0; i < width; i++) x[i] = std::clamp(x[i] * (1 / total), 0.f, 1.f);
}

}  // namespace

// The last input of each is the forest's Python object, which it does not read.
OP_ON_OBJECTS(ForestLeaves) {
    return [trees = Trees(node)](Step &k) {
        const Int rows = count_rows(trees, k), width = trees.count();
        int32_t *out = k.make<int32_t>(0, {rows, width});
        for_each_leaf(trees, k, rows, [&](Int tree, const int32_t *leaves, Int first, Int count) {
            const int32_t start = trees.starts.as<int32_t>()[tree];
            for (Int i = 0; i < count; i++) out[(first + i) * width + tree] = leaves[i] - start;
        });
    };
}

OP_ON_OBJECTS(ForestPredictions) {
    return [trees = Trees(node), leaf_values = node.array("values"),
            leaf_places = node.array("places"), initial = node.array("initial"),
            scale = float(node.real("scale")), link = Link(node.integer("link")),
            is_paired = bool(node.integer("is_paired")), names = node.array("names")](Step &k) {
        const Int rows = count_rows(trees, k), width = names.size, each = leaf_values.shape[1];
        float *out = k.make_zeros(0, {rows, width}).as<float>();
        const float *values = leaf_values.as<float>();
        const int32_t *places = leaf_places.size ? leaf_places.as<int32_t>() : nullptr;
        for_each_leaf(trees, k, rows, [&](Int, const int32_t *leaves, Int first, Int count) {
            float *sums = out + first * width + is_paired;
            if (places) {
                for (Int i = 0; i < count; i++)
                    sums[i * width + places[leaves[i]]] += values[leaves[i]];
            } else if (each == 1) {
                for (Int i = 0; i < count; i++) sums[i * width] += values[leaves[i]];
            } else {
                for (Int i = 0; i < count; i++)
                    for (Int j = 0; j < each; j++)
                        sums[i * width + j] += values[leaves[i] * each + j];
                k.spend(count * each);
            }
        });
        for (float *row = out; row < out + rows * width; row += width) {
            float *x = row + is_paired;
            for (Int i = 0; i < initial.size; i++) x[i] = x[i] * scale + initial.as<float>()[i];
            apply_link(link, x, initial.size);
            if (is_paired) row[1] = std::clamp(row[1], 0.f, 1.f), row[0] = 1 - row[1];
        }
        std::copy_n(names.as<Text>(), width, k.make<Text>(1, {width}));
    };
}

}  // namespace host
