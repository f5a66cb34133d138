// The hashes that TensorFlow's ops are defined by.
#pragma once
#include "tensor.h"

namespace host {

// From the libraries in the cityhash and siphashc packages. Null where one was not found.
inline uint64_t (*farm_fingerprint)(const char *bytes, size_t size);
inline uint64_t (*siphash)(const void *key, const char *bytes, size_t size);

constexpr uint64_t MURMUR_MULTIPLIER = 0xc6a4a7935bd1e995;

inline const char *start_of(Text text) { return text.empty() ? "" : text.data(); }
inline uint64_t fingerprint(Text text) { return farm_fingerprint(start_of(text), text.size()); }
inline uint64_t shift_mixed(uint64_t value) { return value ^ value >> 47; }

// MurmurHash64A, with TensorFlow's seed.
inline uint64_t murmur(Text text) {
    uint64_t state = 0xdecafcaffe ^ text.size() * MURMUR_MULTIPLIER, word;
    for (; text.size() >= 8; text.remove_prefix(8)) {
        std::memcpy(&word, text.data(), 8);
        state =
            (state ^ shift_mixed(word * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER;
    }
    if (!text.empty()) {
        for (size_t i = 0; i < text.size(); i++) state ^= uint64_t(uint8_t(text[i])) << 8 * i;
        state *= MURMUR_MULTIPLIER;
    }
    return shift_mixed(shift_mixed(state) * MURMUR_MULTIPLIER);
}

// Which of `count` places a hash falls in.
inline Int place_of(uint64_t hash, Int count) {
    return static_cast<unsigned __int128>(hash) * count >> 64;
}

// An item's own bytes, unless it is a string.
inline Text key_at(const Tensor &keys, Int index) {
    const size_t size = item_size(keys.dtype);
    return keys.dtype == DType::String ? keys.as<Text>()[index]
                                       : Text(keys.bytes + index * size, size);
}

}  // namespace host
