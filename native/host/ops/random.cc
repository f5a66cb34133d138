// Uniform random floats, as dropout layers that were left in a graph draw them at every step.
#include "../kernel.h"

namespace host {

// Philox 4x32-10. Python keeps each node's generator, and gives the counter and key for a count.
OP(RandomUniform) {
    require(node.output() == DType::F32);
    return [reserve = node.object("reserve")](Step &k) {
        const Tensor &made = k.make(0, k[0].listed());
        const Tensor state = k.ask_python(reserve, made.size, DType::U64);
        const uint64_t *start = state.of_shape({3}).as<uint64_t>();
        k.spend(4 * made.size);
        float *out = made.as<float>();
        for (Int done = 0; done < made.size; done += 4) {
            const uint64_t low = start[0] + done / 4, high = start[1] + (low < start[0]);
            uint32_t a = low, b = low >> 32, c = high, d = high >> 32, key_low = start[2],
                     key_high = start[2] >> 32;
            for (int round = 0; round < 10;
                 round++, key_low += 0x9e3779b9, key_high += 0xbb67ae85) {
                const uint64_t p = uint64_t(a) * 0xd2511f53, q = uint64_t(c) * 0xcd9e8d57;
                a = q >> 32 ^ b ^ key_low, b = q, c = p >> 32 ^ d ^ key_high, d = p;
            }
            const uint32_t words[] = {a, b, c, d};
            for (Int i = 0; i < std::min<Int>(4, made.size - done); i++)
                out[done + i] = (words[i] & 0x7fffff) * 0x1p-23f;
        }
    };
}

}  // namespace host
