// Fake quantisation, in TensorFlow's order of operations: one rounding can tip a whole step.
#include <cfloat>

#include "../functions.h"
#include "../walk.h"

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

// A grid of whole multiples of one step, which is as small as covers the range.
struct Multiples {
    float low, high, step, inverse;

    Multiples(float least, float most, float first, float last) : low(least), high(most) {
        require(least <= most);
        const float from_low = first * low > 0 ? first / low : FLT_MAX,
                    from_high = last * high > 0 ? last / high : FLT_MAX;
        if (from_low < from_high)
            inverse = from_low, step = low / first, high = last * step;
        else
            inverse = from_high, step = high / last, low = first * step;
    }
};

}  // namespace

// Without a given range, that of the values is taken. The third version has `num_bits` as an input.
OP(QuantizeAndDequantizeV2) {
    require(node.input(0) == DType::F32);
    const bool is_signed = node.integer("signed_input"), is_narrow = node.integer("narrow_range"),
               has_range = node.integer("range_given"),
               rounds_up = node.has("round_mode") && node.text("round_mode") == "HALF_UP";
    const Int axis = node.integer("axis"),
              fixed_bits = node.has("num_bits") ? node.integer("num_bits") : 0;
    return [=](Step &k) {
        const Int bits = k.count > 3 ? k[3].index() : fixed_bits;
        require(0 < bits && bits <= 24 && -1 <= axis && axis < k[0].rank());
        const Int last = (1 << (bits - is_signed)) - 1,
                  first = is_signed ? is_narrow - last - 1 : 0;
        const Around around = axis < 0 ? Around({1, k[0].size}, 0) : Around(k[0].shape, axis);
        const Int channels = around.length, inner = around.inner, size = k[0].size;
        const float *x = k[0].as<float>();
        float *out = k.make<float>(0, k[0].shape);
        const auto each_run = [&](auto visit) {
            vectorised([=] {
                for (Int at = 0; at < size;)
                    for (Int c = 0; c < channels; c++, at += inner) visit(c, at);
            });
        };
        std::vector<float> lows(channels, INFINITY), highs(channels, -INFINITY);
        if (has_range) {
            for (int bound : {1, 2})
                require(axis < 0 ? k[bound].size == 1 : k[bound].shape == Shape{channels}),
                    std::copy_n(k[bound].as<float>(), channels, (bound == 1 ? lows : highs).data());
        } else {
            each_run([&](Int c, Int at) {
                for (Int i = at; i < at + inner; i++)
                    lows[c] = smaller(lows[c], x[i]), highs[c] = larger(highs[c], x[i]);
            });
        }
        std::vector<Multiples> grids;
        for (Int c = 0; c < channels; c++) grids.emplace_back(lows[c], highs[c], first, last);
        each_run([=, grids = grids.data()](Int c, Int at) {
            const Multiples grid = grids[c];
            for (Int i = at; i < at + inner; i++) {
                const float level =
                                (has_range ? larger(smaller(x[i], grid.high), grid.low) : x[i]) *
                                grid.inverse,
                            below = std::floor(level);
                out[i] = (rounds_up ? below + (level - below >= 0.5f) : std::nearbyint(level)) *
                         grid.step;
            }
        });
    };
}
SAME_OP(QuantizeAndDequantizeV3, QuantizeAndDequantizeV2)
SAME_OP(QuantizeAndDequantizeV4, QuantizeAndDequantizeV2)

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
