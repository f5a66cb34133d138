// A hash table that never changes, in one flat block of bytes.
//
// The block has a header, the slots, and the entries in their first order. A slot holds 24 bits of
// the hash above its entry's offset, or 0. An entry is the sizes of its key and value, then both.
#pragma once
#include <optional>

#include "hashes.h"

namespace host {

struct TableHeader {
    Int count, slots;
};

struct TableEntry {
    Text key, value;

    explicit TableEntry(const char *at) {
        uint32_t sizes[2];
        std::memcpy(sizes, at, sizeof sizes);
        key = {at + sizeof sizes, sizes[0]}, value = {key.data() + sizes[0], sizes[1]};
    }
    const char *end() const { return value.data() + value.size(); }
};

constexpr int OFFSET_BITS = 40;

class Table {
  public:
    explicit Table(const char *block)
        : block_(block), header_(*reinterpret_cast<const TableHeader *>(block)) {}

    Int count() const { return header_.count; }
    const char *first_entry() const {
        return reinterpret_cast<const char *>(slots() + header_.slots);
    }
    const uint64_t *home(uint64_t hash) const { return slots() + place_of(hash, header_.slots); }

    // The next slot from there on that is free, or may hold a key of this hash.
    const uint64_t *probe(const uint64_t *slot, uint64_t hash) const {
        while (*slot && *slot >> OFFSET_BITS != (hash << OFFSET_BITS) >> OFFSET_BITS)
            slot = after(slot);
        return slot;
    }
    const uint64_t *after(const uint64_t *slot) const {
        return ++slot == slots() + header_.slots ? slots() : slot;
    }
    std::optional<Text> find(Text key) const {
        const uint64_t hash = murmur(key);
        for (const uint64_t *slot = home(hash); *(slot = probe(slot, hash)); slot = after(slot))
            if (const TableEntry found(entry(slot)); found.key == key) return found.value;
        return std::nullopt;
    }
    const char *entry(const uint64_t *slot) const {
        return block_ + (*slot & ((uint64_t(1) << OFFSET_BITS) - 1));
    }

  private:
    const uint64_t *slots() const {
        return reinterpret_cast<const uint64_t *>(block_ + sizeof header_);
    }

    const char *block_;
    TableHeader header_;
};

class TableWriter {
  public:
    TableWriter(Tensor keys, Tensor values) : keys_(std::move(keys)), values_(std::move(values)) {
        header_ = {keys_.of_rank(1).size, keys_.size * 3 / 2 + 1};
        size = sizeof header_ + 8 * header_.slots;
        for (Int i = 0; i < values_.of_shape(keys_.shape).size; i++) {
            const size_t both = key_at(keys_, i).size() + key_at(values_, i).size();
            require(both <= UINT32_MAX);
            size += 8 + both;
        }
        require(size >> OFFSET_BITS == 0);
    }

    void write(char *block) const {
        std::memcpy(block, &header_, sizeof header_);
        std::memset(block + sizeof header_, 0, 8 * header_.slots);
        const Table table(block);
        char *at = const_cast<char *>(table.first_entry());
        for (Int i = 0; i < keys_.size; i++) {
            const Text key = key_at(keys_, i), value = key_at(values_, i);
            const uint64_t hash = murmur(key), *slot = table.home(hash);
            while (*slot) slot = table.after(slot);
            *const_cast<uint64_t *>(slot) = hash << OFFSET_BITS | (at - block);
            const uint32_t sizes[] = {uint32_t(key.size()), uint32_t(value.size())};
            for (Text part :
                 {Text(reinterpret_cast<const char *>(sizes), sizeof sizes), key, value})
                at = std::copy(part.begin(), part.end(), at);
        }
    }

    Int size;

  private:
    Tensor keys_, values_;
    TableHeader header_;
};

}  // namespace host
