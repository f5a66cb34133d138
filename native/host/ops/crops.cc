// Crops of images, as a detector's second stage takes them.
#include <cmath>

#include "../kernel.h"

namespace host {
namespace {

// The two rows or columns that a place lies between.
struct Tap {
    bool is_inside;
    Int low, high;
    float share;
};

void place_taps(std::vector<Tap> &taps, float start, float end, Int extent, bool is_nearest) {
    const float last = extent - 1, step = (end - start) * last / float(taps.size() - 1);
    for (size_t i = 0; i < taps.size(); i++) {
        float at = taps.size() == 1 ? (start + end) * 0.5f * last : start * last + float(i) * step;
        require(std::isfinite(at));
        const bool is_inside = 0 <= at && at <= last;
        at = !is_inside ? 0 : is_nearest ? std::round(at) : at;
        taps[i] = {is_inside, Int(at), Int(std::ceil(at)), at - std::floor(at)};
    }
}

}  // namespace

OP(CropAndResize) {
    const bool is_nearest = node.text("method") == "nearest";
    const float outside = node.real("extrapolation_value");
    return with_type<float, uint8_t>(node.input(0), [=](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Shape &given = k[0].of_rank(4).shape, size = k[3].of_shape({2}).listed();
            const Int height = given[1], width = given[2], depth = given[3];
            const Indices owners(k[2].of_rank(1));
            const float *box = k[1].of_shape({owners.size, 4}).as<float>();
            // Beyond that, a float cannot name each pixel.
            require(k[0].size && std::max(height, width) < 1 << 24 && size[0] > 0 && size[1] > 0);
            owners.check_below(given[0]);
            float *out = k.make<float>(0, {owners.size, size[0], size[1], depth});
            auto rows = k.scratch<Tap>(size[0]), columns = k.scratch<Tap>(size[1]);
            for (Int i = 0; i < owners.size; i++, box += 4) {
                k.spend(size[0] * size[1] * (depth + 8));
                place_taps(rows, box[0], box[2], height, is_nearest);
                place_taps(columns, box[1], box[3], width, is_nearest);
                const T *image = k[0].as<T>() + owners[i] * height * width * depth;
                vectorised([=, &rows, &columns, &out] {
                    for (const Tap y : rows)
                        for (const Tap x : columns) {
                            float *__restrict to = std::exchange(out, out + depth);
                            const auto across = [=](Int row, Int c) {
                                const float left = image[(row * width + x.low) * depth + c];
                                return left +
                                       (image[(row * width + x.high) * depth + c] - left) * x.share;
                            };
                            if (!y.is_inside || !x.is_inside)
                                std::fill_n(to, depth, outside);
                            else if (is_nearest)
                                std::copy_n(image + (y.low * width + x.low) * depth, depth, to);
                            else
                                for (Int c = 0; c < depth; c++) {
                                    const float upper = across(y.low, c);
                                    to[c] = upper + (across(y.high, c) - upper) * y.share;
                                }
                        }
                });
            }
        };
    });
}

}  // namespace host
