// Reads tf.Examples and SequenceExamples as protobuf's own writers spell them, and refuses all
// else. Each record is read within its own bounds, so none can touch another's values.
#pragma once
#include "hashes.h"
#include "kernel.h"

namespace host {

inline uint64_t take_varint(Text &rest) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        require(!rest.empty());
        const uint8_t byte = rest[0];
        rest.remove_prefix(1);
        require(shift < 63 || byte <= 1);
        value |= uint64_t(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
}

// The next field, which must have this number and a length.
inline Text take_field(Text &rest, int number) {
    require(rest.size() >= 2 && rest[0] == (number << 3 | 2));
    uint64_t size = uint8_t(rest[1]);
    if (size < 0x80) {
        rest.remove_prefix(2);
    } else {
        rest.remove_prefix(1);
        const size_t before = rest.size();
        size = take_varint(rest);
        require(before - rest.size() <= 5);
    }
    require(size <= rest.size());
    const Text field(rest.data(), size);
    rest.remove_prefix(size);
    return field;
}

// The serialised value that each record has for each of some keys.
class Entries {
  public:
    // `map` is the field of the record that holds them.
    Entries(Step &k, const Tensor &records, int map, bool has_other_map,
            const std::vector<Text> &keys, const std::vector<bool> &skips_empty)
        : rows_(records.size),
          keys_(keys),
          places_(2 * keys.size() + 1, -1),
          found_(k.scratch<Text>(times(keys.size(), rows_))) {
        std::vector<bool> skips(keys.size());
        for (size_t i = 0; i < keys.size(); i++) {
            Int &first = place(keys[i]);
            if (first < 0) first = i;
            if (skips_empty[i]) skips[first] = true;
            firsts_.push_back(first);
        }
        Ints usual;  // most records list their keys in one order
        for (Int row = 0; row < rows_; row++) {
            Text record = records.as<Text>()[row];
            k.spend(record.size());
            for (size_t position = 0; !record.empty();) {
                if (has_other_map && record[0] != (map << 3 | 2)) {
                    take_field(record, 3 - map);
                    continue;
                }
                for (Text entries = take_field(record, map); !entries.empty(); position++) {
                    Text entry = take_field(entries, 1);
                    const Text key = take_field(entry, 1), value = take_field(entry, 2);
                    require(entry.empty());
                    if (position == usual.size()) usual.push_back(-1);
                    Int &column = usual[position];
                    if (column < 0 || keys[column] != key) column = place(key);
                    if (column >= 0 && !(value.empty() && skips[column]))
                        found_[column * rows_ + row] = value;
                }
            }
        }
    }

    // For each record. Its data is null where the record lacks the key.
    const Text *operator[](size_t key) const { return found_.data() + firsts_[key] * rows_; }

  private:
    Int &place(Text key) {
        size_t at = place_of(murmur(key), places_.size());
        while (places_[at] >= 0 && keys_[places_[at]] != key)
            at = at + 1 == places_.size() ? 0 : at + 1;
        return places_[at];
    }

    const Int rows_;
    const std::vector<Text> &keys_;
    Ints places_, firsts_;
    std::vector<Text> found_;
};

// Gives `add` each value of a serialised Feature.
template <class T, class Add>
void read_values(Text feature, Add add) {
    if (feature.empty()) return;
    Text list = take_field(feature, std::is_same_v<T, Text> ? 1 : std::is_same_v<T, float> ? 2 : 3);
    require(feature.empty());
    if constexpr (std::is_same_v<T, Text>) {
        while (!list.empty()) add(take_field(list, 1));
    } else if (!list.empty()) {
        const bool is_packed = list[0] == (1 << 3 | 2);
        Text rest = is_packed ? take_field(list, 1) : std::exchange(list, {});
        require(list.empty());
        while (!rest.empty()) {
            if (!is_packed)
                require(rest[0] == (std::is_same_v<T, float> ? 1 << 3 | 5 : 1 << 3)),
                    rest.remove_prefix(1);
            if constexpr (std::is_same_v<T, float>) {
                float value;
                require(rest.size() >= 4);
                std::memcpy(&value, rest.data(), 4);
                add(value), rest.remove_prefix(4);
            } else {
                add(Int(take_varint(rest)));
            }
        }
    }
}

}  // namespace host
