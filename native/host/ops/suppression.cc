// Non-maximum suppression.
#include <cfloat>
#include <cmath>

#include "../kernel.h"

namespace host {
namespace {

struct Box {
    float top, left, bottom, right, area;

    // Any two opposite corners may be given.
    explicit Box(const float *at)
        : top(std::min(at[0], at[2])),
          left(std::min(at[1], at[3])),
          bottom(std::max(at[0], at[2])),
          right(std::max(at[1], at[3])),
          area((bottom - top) * (right - left)) {
        require(std::isfinite(at[0] + at[1] + at[2] + at[3] + area));
    }

    // Intersection over union, which is NaN for two empty boxes.
    float overlap(const Box &other) const {
        const float height =
            std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.f);
        const float width =
            std::max(std::min(right, other.right) - std::max(left, other.left), 0.f);
        return height * width / (area + other.area - height * width);
    }
};

struct Limits {
    Int per_class, total;
    float overlap, score;
};

// Score p is of box p / classes and of class p % classes. All classes share one ranking, which is
// sorted only as far as it is needed. A box has `variants` forms: one, or one for each class.
Ints select(Step &k, const float *boxes, Int variants, const float *scores, Int count, Int classes,
            Limits limits) {
    require(0 <= limits.overlap && limits.overlap <= 1);
    std::vector<std::pair<float, Int>> heap;
    for (Int p = 0; p < count * classes; p++)
        if (scores[p] > limits.score) heap.emplace_back(scores[p], -p);
    std::make_heap(heap.begin(), heap.end());
    auto kept = k.scratch<std::vector<Box>>(classes);
    Ints chosen;
    for (; !heap.empty() && Int(chosen.size()) < limits.total; heap.pop_back()) {
        std::pop_heap(heap.begin(), heap.end());
        const Int p = -heap.back().second;
        std::vector<Box> &rivals = kept[p % classes];
        if (Int(rivals.size()) >= limits.per_class) continue;
        k.spend(50 + 4 * rivals.size());
        const Box box(boxes + 4 * (p / classes * variants + p % variants));
        if (std::none_of(rivals.begin(), rivals.end(),
                         [&](const Box &rival) { return rival.overlap(box) > limits.overlap; }))
            rivals.push_back(box), chosen.push_back(p);
    }
    return chosen;
}

// Overlap lowers a box's score instead of removing the box. A score is brought up to date only
// when its box is the best, for it can only have fallen.
Ints select_softly(Step &k, const float *boxes, std::vector<float> &scores, Limits limits,
                   float sigma) {
    require(0 <= limits.overlap && limits.overlap <= 1 && sigma > 0 && std::isfinite(0.5f / sigma));
    std::vector<std::pair<float, Int>> heap;
    for (size_t p = 0; p < scores.size(); p++)
        if (scores[p] > limits.score)
            require(std::isfinite(scores[p])), heap.emplace_back(scores[p], -p);
    std::make_heap(heap.begin(), heap.end());
    std::vector<Box> kept;
    Ints chosen, compared(scores.size());
    while (!heap.empty() && Int(chosen.size()) < limits.total) {
        std::pop_heap(heap.begin(), heap.end());
        const auto [queued, negated] = heap.back();
        heap.pop_back();
        const Box box(boxes + 4 * -negated);
        float &score = scores[-negated];
        k.spend(50 + 10 * (kept.size() - compared[-negated]));
        for (Int &at = compared[-negated]; at < Int(kept.size()); at++)
            if (const float overlap = kept[at].overlap(box); overlap > 0)
                score *= std::exp(-0.5f / sigma * overlap * overlap);
        if (score >= queued)
            kept.push_back(box), chosen.push_back(-negated);
        else if (score > limits.score)
            heap.emplace_back(score, negated), std::push_heap(heap.begin(), heap.end());
    }
    return chosen;
}

}  // namespace

OP(NonMaxSuppressionV5) {
    require(node.input(0) == DType::F32 && node.input(3) == DType::F32);
    return [pads = node.has("pad_to_max_output_size") &&
                   node.integer("pad_to_max_output_size")](Step &k) {
        const Int count = k[1].of_rank(1).size, most = k[2].index();
        const float *boxes = k[0].of_shape({count, 4}).as<float>(), *scores = k[1].as<float>();
        require(most >= 0);
        const Limits limits{most, most, k[3].scalar<float>(),
                            k.count > 4 ? k[4].scalar<float>() : -FLT_MAX};
        const float sigma = k.count > 5 ? k[5].scalar<float>() : 0;
        std::vector<float> lowered(scores, scores + (sigma ? count : 0));
        const Ints chosen = sigma ? select_softly(k, boxes, lowered, limits, sigma)
                                  : select(k, boxes, 1, scores, count, 1, limits);
        const Shape shape{pads ? most : Int(chosen.size())};
        std::copy(chosen.begin(), chosen.end(), k.make_zeros(0, shape).as<int32_t>());
        if (k.output_count() == 3)
            std::transform(chosen.begin(), chosen.end(), k.make_zeros(1, shape).as<float>(),
                           [&](Int p) { return sigma ? lowered[p] : scores[p]; });
        if (k.output_count() > 1) k.set_index(k.output_count() - 1, chosen.size());
    };
}
SAME_OP(NonMaxSuppressionV2, NonMaxSuppressionV5)
SAME_OP(NonMaxSuppressionV3, NonMaxSuppressionV5)
SAME_OP(NonMaxSuppressionV4, NonMaxSuppressionV5)

OP(CombinedNonMaxSuppression) {
    return [pads_per_class = node.integer("pad_per_class"),
            clips = node.integer("clip_boxes")](Step &k) {
        const Shape &shape = k[1].of_rank(3).shape;
        const Int batch = shape[0], count = shape[1], classes = shape[2],
                  variants = k[0].of_rank(4).shape[2];
        k[0].of_shape({batch, count, variants, 4});
        Limits limits{k[2].scalar<int32_t>(), k[3].scalar<int32_t>(), k[4].scalar<float>(),
                      k[5].scalar<float>()};
        require(batch && classes && (variants == 1 || variants == classes) &&
                limits.per_class > 0 && limits.total > 0);
        const Int width = pads_per_class ? std::min(limits.total, times(limits.per_class, classes))
                                         : limits.total;
        float *best_boxes = k.make_zeros(0, {batch, width, 4}).as<float>();
        float *best_scores = k.make_zeros(1, {batch, width}).as<float>(),
              *kinds = k.make_zeros(2, {batch, width}).as<float>();
        int32_t *counts = k.make<int32_t>(3, {batch});
        limits.total = std::min(width, times(limits.per_class, classes));
        for (Int image = 0; image < batch; image++) {
            const float *boxes = k[0].as<float>() + image * count * variants * 4,
                        *scores = k[1].as<float>() + image * count * classes;
            Int at = image * width;
            for (Int p : select(k, boxes, variants, scores, count, classes, limits)) {
                const float *box = boxes + 4 * (p / classes * variants + p % variants);
                for (int side = 0; side < 4; side++)
                    best_boxes[4 * at + side] = clips ? std::clamp(box[side], 0.f, 1.f) : box[side];
                best_scores[at] = scores[p], kinds[at++] = p % classes;
            }
            counts[image] = at - image * width;
        }
    };
}

}  // namespace host
