// Resizes in which each pixel is a weighted sum of several. Positions are floats, as in TensorFlow,
// because their rounding picks the pixels.
#include <cfloat>
#include <cmath>

#include "../kernel.h"

namespace host {
namespace {

// For each new cell of one axis, the old cells that it reads.
class Taps {
  public:
    struct Tap {
        Int cell;
        float weight;
    };

    Taps(Step &k, Int old) : k_(k), old_(old) {}

    // Those of no weight are left out, so that a NaN there stays out.
    void add(Int cell, float weight) {
        k_.check_total(taps_.size() * sizeof(Tap), (taps_.size() + 1) * sizeof(Tap));
        k_.spend(20);
        if (weight != 0) taps_.push_back({std::clamp<Int>(cell, 0, old_ - 1), weight});
    }
    void end_cell(bool normalises) {
        float total = 0;
        for (size_t i = splits_.back(); i < taps_.size(); i++) total += taps_[i].weight;
        if (normalises && std::abs(total) < 1000 * FLT_MIN) taps_.resize(splits_.back());
        for (size_t i = splits_.back(); normalises && i < taps_.size(); i++)
            taps_[i].weight /= total;
        splits_.push_back(taps_.size());
    }

    const Tap *begin(Int cell) const { return taps_.data() + splits_[cell]; }
    const Tap *end(Int cell) const { return begin(cell + 1); }
    Int size() const { return taps_.size(); }

  private:
    Step &k_;
    const Int old_;
    std::vector<Tap> taps_;
    Ints splits_{0};
};

// Four channels at a time. The last group reaches past the pixel, so `row` has room to spare.
void across(const float *row, const Taps &columns, Int width, Int depth, float *out) {
    typedef float Four __attribute__((vector_size(16)));
    for (Int x = 0; x < width; x++, out += depth)
        for (Int c = 0; c < depth; c += 4) {
            Four sum = {}, part;
            for (auto *tap = columns.begin(x); tap != columns.end(x); tap++)
                std::memcpy(&part, row + tap->cell * depth + c, sizeof part),
                    sum += part * tap->weight;
            for (int i = 0; i < 4; i++)
                if (c + i < depth) out[c + i] = sum[i];
        }
}

// `place` gets the step, the taps to fill, the axis, and its old and new size.
template <class Place>
Kernel resampling(const Node &node, Place place) {
    return with_type<float, uint8_t>(node.input(0), [=](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Shape &old = k[0].of_rank(4).shape, size = k[1].of_shape({2}).listed();
            require(k[0].size && size[0] > 0 && size[1] > 0);
            require(std::max({old[1], old[2], size[0], size[1]}) < 1 << 22);
            const Int depth = old[3], length = old[2] * depth;
            float *out = k.make<float>(0, {old[0], size[0], size[1], depth});
            Taps rows(k, old[1]), columns(k, old[2]);
            place(k, rows, 0, old[1], size[0]), place(k, columns, 1, old[2], size[1]);
            std::vector<float> sums = k.scratch<float>(length + 3);
            for (Int y = 0; y < old[0] * size[0]; y++, out += size[1] * depth) {
                const auto *first = rows.begin(y % size[0]), *last = rows.end(y % size[0]);
                k.spend((last - first + 1) * length / 4 + columns.size() * depth);
                vectorised([=, &columns, row = sums.data(),
                            image = k[0].as<T>() + y / size[0] * old[1] * length] {
                    std::fill_n(row, length, 0);
                    for (auto *tap = first; tap != last; tap++) {
                        const T *from = image + tap->cell * length;
                        const float weight = tap->weight;
                        for (Int i = 0; i < length; i++) row[i] += from[i] * weight;
                    }
                    across(row, columns, size[1], depth, out);
                });
            }
        };
    });
}

float scale_of(Int old, Int fresh, bool aligns_corners) {
    const int ends = aligns_corners && std::min(old, fresh) > 1;
    return float(old - ends) / float(fresh - ends);
}

float cubic(float x, float sharpness = -0.5f) {
    if (x < 1) return ((sharpness + 2) * x - (sharpness + 3)) * x * x + 1;
    return x < 2 ? sharpness * (((x - 5) * x + 8) * x - 4) : 0;
}

template <int RADIUS>
float lanczos(float x) {
    const auto sinc = [](float at) { return std::sin(float(M_PI) * at) / (float(M_PI) * at); };
    return x > RADIUS ? 0 : x <= 1e-3f ? 1 : sinc(x) * sinc(x / RADIUS);
}

float mitchell(float x) {
    if (x < 1) return (7.f / 6 * x - 2) * x * x + 8.f / 9;
    return x < 2 ? ((-7.f / 18 * x + 2) * x - 10.f / 3) * x + 16.f / 9 : 0;
}

struct Filter {
    Text name;
    float radius;
    float (*weigh)(float distance);
};
const Filter FILTERS[] = {
    {"lanczos1", 1, lanczos<1>},
    {"lanczos3", 3, lanczos<3>},
    {"lanczos5", 5, lanczos<5>},
    {"gaussian", 1.5, [](float x) { return x < 1.5f ? std::exp(-2 * x * x) : 0; }},
    {"box", 1, [](float x) { return x == 0.5f ? 0.5f : x < 0.5f; }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.f); }},
    {"keyscubic", 2, [](float x) { return cubic(x); }},
    {"mitchellcubic", 2, mitchell},
};

}  // namespace

OP(ResizeBicubic) {
    const bool aligns = node.integer("align_corners"),
               is_centred = node.integer("half_pixel_centers");
    require(!(aligns && is_centred));
    return resampling(node, [=](Step &, Taps &taps, int, Int old, Int fresh) {
        const float half = is_centred * 0.5f, scale = scale_of(old, fresh, aligns);
        for (Int i = 0; i < fresh; i++, taps.end_cell(is_centred)) {
            const float at = (i + half) * scale - half, start = std::floor(at),
                        fraction = std::nearbyint((at - start) * 1024) / 1024;
            // The centred form leaves out the cells outside, where the older one repeats the edge.
            for (int offset = -1; offset < 3; offset++)
                if (const Int cell = start + offset; !is_centred || is_below(cell, old))
                    taps.add(cell, cubic(std::abs(fraction - offset), is_centred ? -0.5f : -0.75f));
        }
    });
}

OP(ResizeArea) {
    return resampling(node, [aligns = node.integer("align_corners")](Step &, Taps &taps, int,
                                                                     Int old, Int fresh) {
        const float scale = scale_of(old, fresh, aligns);
        for (Int i = 0; i < fresh; i++, taps.end_cell(false)) {
            const float start = i * scale, end = (i + 1) * scale;
            for (Int cell = start; cell < end; cell++)
                taps.add(cell,
                         (std::min<float>(cell + 1, end) - std::max<float>(cell, start)) / scale);
        }
    });
}

OP(ScaleAndTranslate) {
    const std::string name = node.text("kernel_type");
    const Filter *filter = std::find_if(std::begin(FILTERS), std::end(FILTERS),
                                        [&](const Filter &each) { return each.name == name; });
    require(filter != std::end(FILTERS));
    const bool widens = node.integer("antialias");
    return resampling(node, [=](Step &k, Taps &taps, int axis, Int old, Int fresh) {
        const float step = 1 / k[2].of_shape({2}).as<float>()[axis],
                    shift = step * k[3].of_shape({2}).as<float>()[axis],
                    width = widens ? std::max(step, 1.f) : 1, reach = filter->radius * width;
        require(step > 0 && std::isfinite(reach * fresh + shift));
        for (Int i = 0; i < fresh; i++, taps.end_cell(true)) {
            const float centre = (i + 0.5f) * step - shift;
            if (centre < 0 || centre > old) continue;
            const Int first = std::clamp<float>(std::ceil(centre - reach - 0.5f), 0, old - 1),
                      last = std::clamp<float>(std::floor(centre + reach - 0.5f), 0, old - 1);
            for (Int cell = first; cell <= last; cell++)
                taps.add(cell, filter->weigh(std::abs((cell + 0.5f - centre) * (1 / width))));
        }
    });
}

}  // namespace host
