// Look-ups in tables that no request changes.
#include "../table.h"
#include "../walk.h"

namespace host {
namespace {

void store(const Tensor &out, Int index, Text bytes) {
    if (out.dtype == DType::String)
        out.as<Text>()[index] = bytes;
    else
        require(Int(bytes.size()) == item_size(out.dtype)),
            std::memcpy(out.bytes + index * bytes.size(), bytes.data(), bytes.size());
}

}  // namespace

// Its inputs are the table's Python object, which it does not read, the keys and the default.
OP_ON_OBJECTS(FindPacked) {
    return [block = node.array("block")](Step &k) {
        const Table table(reinterpret_cast<const char *>(block.as<uint8_t>()));
        const Tensor &keys = k[1], &out = k.make(0, keys.shape);
        require(keys.dtype < DType::Object);
        if (k[2].rank()) return k.leave_to_python();
        fill(out, k[2]);
        // In three passes over a few keys, so that their waits for memory overlap.
        constexpr Int GROUP = 32;
        uint64_t hashes[GROUP];
        const uint64_t *slots[GROUP];
        for (Int first = 0; first < keys.size; first += GROUP) {
            const Int count = std::min(GROUP, keys.size - first);
            Int work = 0;
            for (Int i = 0; i < count; i++) {
                const Text key = key_at(keys, first + i);
                work += 20 + key.size();
                __builtin_prefetch(slots[i] = table.home(hashes[i] = murmur(key)));
            }
            for (Int i = 0; i < count; i++)
                __builtin_prefetch(table.entry(slots[i] = table.probe(slots[i], hashes[i])));
            for (Int i = 0; i < count; i++)
                for (const uint64_t *slot = slots[i]; *slot;
                     slot = table.probe(table.after(slot), hashes[i]))
                    if (const TableEntry entry(table.entry(slot));
                        entry.key == key_at(keys, first + i)) {
                        store(out, first + i, entry.value);
                        break;
                    }
            k.spend(work);
        }
    };
}

// The keys and values, in their first order.
OP(UnpackTable) {
    return [block = node.array("block")](Step &k) {
        const Table table(reinterpret_cast<const char *>(block.as<uint8_t>()));
        const Tensor &keys = k.make(0, {table.count()}), &values = k.make(1, {table.count()});
        const char *at = table.first_entry();
        for (Int i = 0; i < table.count(); i++) {
            const TableEntry entry(at);
            store(keys, i, entry.key), store(values, i, entry.value);
            at = entry.end();
        }
    };
}

}  // namespace host
