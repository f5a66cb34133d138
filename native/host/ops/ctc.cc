// Decoders for connectionist temporal classification.
#include <cmath>
#include <deque>
#include <map>

#include "../rows.h"

namespace host {
namespace {

struct Frames {
    Int batch, classes;
    const float *logits;
    const int32_t *lengths;

    explicit Frames(Step &k)
        : batch(k[0].of_rank(3).shape[1]),
          classes(k[0].shape[2]),
          logits(k[0].as<float>()),
          lengths(k[1].of_shape({batch}).as<int32_t>()) {
        require(k[0].size && *std::max_element(lengths, lengths + batch) <= k[0].shape[0]);
    }
    const float *at(Int step, Int row) const { return logits + (step * batch + row) * classes; }
};

// One labelling for each row.
struct Paths {
    Ints labels, splits{0};

    void end_row() { splits.push_back(labels.size()); }
    void give(Step &k, int rank, int count) const {
        set_sparse(k, rank, 2 * count + rank, splits), k.set_indices(count + rank, labels);
    }
};

constexpr double NEVER = -INFINITY;  // probabilities are logarithms here

double either(double a, double b) {
    return std::max(a, b) + (std::min(a, b) > NEVER ? std::log1p(std::exp(-std::abs(a - b))) : 0);
}

// A label sequence, and the probability of the paths that spell it and how they end.
struct Prefix {
    Prefix *parent;
    Int label;
    double blank = NEVER, repeat = NEVER, total = NEVER;
    double old_blank = NEVER, old_total = NEVER;  // a step ago, if it was in the beam then
    std::map<Int, Prefix *> children = {};
};

class Beam {
  public:
    Beam(Step &k, size_t width) : k_(k), width_(width) {
        best.push_back(&prefixes_.emplace_back(Prefix{nullptr, -1, 0, NEVER, 0}));
    }

    // The last score is the blank's.
    void advance(const std::vector<double> &scores) {
        for (Prefix *p : best) p->old_blank = p->blank, p->old_total = p->total;
        for (Prefix *p : best) {
            if (p->parent)
                p->repeat = either(p->repeat, entering(*p->parent, p->label)) + scores[p->label];
            p->blank = p->old_total + scores.back();
            p->total = either(p->blank, p->repeat);
            admit(p);
        }
        for (Prefix *p : best)
            if (p->old_total > bar()) extend(*p, scores);
        for (Prefix *p : best) p->old_blank = p->old_total = NEVER;
        std::sort_heap(heap_.begin(), heap_.end(), std::greater<>());
        best.clear();
        for (const Entry &entry : heap_) best.push_back(std::get<Prefix *>(entry));
        heap_.clear();
    }

    std::vector<Prefix *> best;  // likeliest first

  private:
    using Entry = std::tuple<double, Int, Prefix *>;

    static double entering(const Prefix &parent, Int label) {
        return parent.label == label ? parent.old_blank : parent.old_total;
    }
    double bar() const { return heap_.size() == width_ ? std::get<double>(heap_[0]) : NEVER; }
    void admit(Prefix *prefix) {
        heap_.emplace_back(prefix->total, age_--, prefix);  // of two equals, the newer leaves first
        std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
    }

    void extend(Prefix &parent, const std::vector<double> &scores) {
        k_.spend(4 * scores.size());
        auto next = parent.children.begin();
        for (Int label = 0; label + 1 < Int(scores.size()); label++) {
            Prefix *child =
                next != parent.children.end() && next->first == label ? next++->second : nullptr;
            if (child && child->total > NEVER) continue;
            const double score = scores[label] + entering(parent, label);
            if (!(score > bar())) {
                // As in TensorFlow, it is then not extended either.
                if (child) child->old_blank = child->old_total = NEVER;
                continue;
            }
            if (heap_.size() == width_) {
                std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
                Prefix &dropped = *std::get<Prefix *>(heap_.back());
                dropped.blank = dropped.repeat = dropped.total = NEVER;
                heap_.pop_back();
            }
            if (!child) {
                k_.check_total(prefixes_.size() * PREFIX_BYTES,
                               (prefixes_.size() + 1) * PREFIX_BYTES);
                child = parent.children[label] = &prefixes_.emplace_back(Prefix{&parent, label});
            }
            k_.spend(200);
            child->repeat = child->total = score;
            admit(child);
        }
    }

    static constexpr Int PREFIX_BYTES = sizeof(Prefix) + 48;  // with its entry in its parent's map
    Step &k_;
    const size_t width_;
    std::deque<Prefix> prefixes_;
    std::vector<Entry> heap_;
    Int age_ = 0;
};

void log_softmax(const float *logits, std::vector<double> &scores) {
    const float largest = *std::max_element(logits, logits + scores.size());
    double sum = 0;
    for (size_t c = 0; c < scores.size(); c++) sum += std::exp(logits[c] - largest);
    require(std::isfinite(sum));
    const float logarithm = std::log(sum);
    for (size_t c = 0; c < scores.size(); c++) scores[c] = logits[c] - largest - logarithm;
}

}  // namespace

OP(CTCGreedyDecoder) {
    require(node.input(0) == DType::F32);
    return [merges = node.integer("merge_repeated"),
            given_blank = node.integer("blank_index")](Step &k) {
        const Frames frames(k);
        require(frames.classes <= INT32_MAX);
        const Int blank = axis_of(given_blank, frames.classes);
        float *costs = k.make<float>(3, {frames.batch, 1});
        Paths paths;
        for (Int row = 0; row < frames.batch; row++, paths.end_row()) {
            double cost = 0;
            for (Int step = 0, previous = -1; step < frames.lengths[row]; step++) {
                const float *logits = frames.at(step, row);
                require(
                    std::none_of(logits, logits + frames.classes, [](float x) { return x != x; }));
                const Int label = std::max_element(logits, logits + frames.classes) - logits;
                if (label != blank && !(merges && label == previous)) paths.labels.push_back(label);
                cost -= logits[previous = label];
            }
            costs[row] = cost;
        }
        paths.give(k, 0, 1);
    };
}

OP(CTCBeamSearchDecoder) {
    const Int width = node.integer("beam_width"), count = node.integer("top_paths");
    require(node.input(0) == DType::F32 && width > 0 && 3 * count + 1 == Int(node.outputs.size()));
    return [=, merges = node.integer("merge_repeated")](Step &k) {
        const Frames frames(k);
        float *totals = k.make<float>(3 * count, {frames.batch, count});
        std::vector<Paths> found(count);
        std::vector<double> scores(frames.classes);
        for (Int row = 0; row < frames.batch; row++) {
            Beam beam(k, width);
            for (Int step = 0; step < frames.lengths[row]; step++)
                log_softmax(frames.at(step, row), scores), beam.advance(scores);
            require(Int(beam.best.size()) >= count);
            for (Int rank = 0; rank < count; rank++) {
                Ints &labels = found[rank].labels;
                for (const Prefix *p = beam.best[rank]; p->parent; p = p->parent)
                    if (!merges || p->label != p->parent->label) labels.push_back(p->label);
                std::reverse(labels.begin() + found[rank].splits.back(), labels.end());
                found[rank].end_row(), *totals++ = beam.best[rank]->total;
            }
        }
        for (Int rank = 0; rank < count; rank++) found[rank].give(k, rank, count);
    };
}

}  // namespace host
