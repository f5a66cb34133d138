// Fake quantisation, in TensorFlow's order of operations: one rounding can tip a whole step.
#include "../functions.h"
#include "../kernel.h"

namespace host {
namespace {

class Grid {
  public:
    Grid(float low, float high, float first, float last)
        : is_blank_(low == 0 && high == 0),
          step_((high - low) / (last - first)),
          inverse_((last - first) / (high - low)) {
        const float zero = std::round(smaller(larger(first - low / step_, first), last));
        start_ = (first - zero) * step_, end_ = (last - zero) * step_,
        offset_ = std::floor(-start_ * inverse_ + 0.5f);
    }

    template <bool divides>
    float nearest(float x) const {
        const float shifted = larger(smaller(x, end_), start_) - start_;
        const float level =
            std::floor((divides ? shifted / step_ : shifted * inverse_) - offset_ + 0.5f);
        return is_blank_ ? 0 : level * step_;
    }

  private:
    bool is_blank_;
    float step_, inverse_, start_, end_, offset_;
};

// Makes the grid for a range.
auto grid_maker(const Node &node) {
    const Int bits = node.integer("num_bits");
    require(2 <= bits && bits <= 16);
    return [first = node.integer("narrow_range"), last = (1 << bits) - 1](float low, float high) {
        return Grid(low, high, first, last);
    };
}

template <bool divides>
void quantise(Step &k, Grid grid) {
    vectorised([=, x = k[0].as<float>(), out = k.make<float>(0, k[0].shape), count = k[0].size] {
        for (Int i = 0; i < count; i++) out[i] = grid.nearest<divides>(x[i]);
    });
}

}  // namespace

OP(FakeQuantWithMinMaxArgs) {
    require(node.real("min") < node.real("max"));
    return [grid = grid_maker(node)(node.real("min"), node.real("max"))](Step &k) {
        quantise<false>(k, grid);
    };
}

OP(FakeQuantWithMinMaxVars) {
    return [make = grid_maker(node)](Step &k) {
        require(k[1].size == 1 && k[2].size == 1);
        quantise<true>(k, make(*k[1].as<float>(), *k[2].as<float>()));
    };
}

OP(FakeQuantWithMinMaxVarsPerChannel) {
    return [make = grid_maker(node)](Step &k) {
        const Int channels = k[0].shape.last();
        const float *x = k[0].as<float>(), *lows = k[1].of_shape({channels}).as<float>(),
                    *highs = k[2].of_shape({channels}).as<float>();
        float *out = k.make<float>(0, k[0].shape);
        std::vector<Grid> grids;
        for (Int c = 0; c < channels; c++) grids.push_back(make(lows[c], highs[c]));
        vectorised([&, count = k[0].size] {
            for (Int at = 0; at < count; at += channels)
                for (Int c = 0; c < channels; c++)
                    out[at + c] = grids[c].template nearest<false>(x[at + c]);
        });
    };
}

}  // namespace host
