// XLA's slices at a place that is known only in the call, as text generation's caches use them.
#include "../walk.h"

namespace host {
namespace {

// A box that would reach outside is moved back in.
Window window_at(const Shape &whole, const Shape &box, const Tensor &given) {
    require(box.rank == whole.rank);
    const Indices starts(given.of_shape({whole.rank}));
    Window window{0, whole.strides()};
    for (int axis = 0; axis < whole.rank; axis++) {
        require(is_below(box[axis], whole[axis] + 1));
        const Int last = whole[axis] - box[axis];
        window.first += std::clamp<Int>(starts.begin()[axis], 0, last) * window.strides[axis];
    }
    return window;
}

}  // namespace

OP(XlaDynamicSlice) {
    return [](Step &k) {
        const Tensor &x = k[0];
        const Shape box = k[2].of_shape({x.rank()}).listed();
        k.set(0, strided(k, x, box, window_at(x.shape, box, k[1])));
    };
}

OP(XlaDynamicUpdateSlice) {
    return [](Step &k) {
        const Tensor &x = k[0].of_dtype(k.dtype()), &update = k[1].of_dtype(x.dtype);
        const Window target = window_at(x.shape, update.shape, k[2]);
        const Tensor &out = k.make(0, x.shape);
        fill(out, x);
        copy_box(update.shape, update, {0, update.shape.strides()}, out, target);
    };
}

}  // namespace host
