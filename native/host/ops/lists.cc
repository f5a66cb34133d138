// Tensor lists, and TF1's TensorArrays. Python cannot read these, so a refusal restarts the plan.
#include "../walk.h"

namespace host {
namespace {

constexpr Int SLOT_BYTES = 128;  // as in values.py

PartialShape partial_shape(const Tensor &given) {
    if (!given.rank()) return require(given.index() == -1), std::nullopt;
    const Shape shape = given.listed();
    for (Int size : shape) require(size >= -1);
    return shape;
}

PartialShape merged(PartialShape a, const PartialShape &b) {
    if (!a || !b) return a ? a : b;
    require(a->rank == b->rank);
    for (int axis = 0; axis < a->rank; axis++) {
        Int &size = (*a)[axis];
        require(size < 0 || (*b)[axis] < 0 || size == (*b)[axis]);
        size = std::max(size, (*b)[axis]);
    }
    return a;
}

bool is_set(const Tensor &item) { return item.dtype != DType::Object; }

struct Items {
    DType dtype;
    PartialShape shape;
    Values items;
    Int bytes = 0;

    void resize(Step &k, Int length) {
        require(length >= 0);
        grow_to(k, length, bytes);
        while (Int(items.size()) > length) bytes -= items.back().byte_size(), items.pop_back();
        items.resize(length);
    }

    void put(Step &k, Int index, const Tensor &item) {
        require(is_below(index, items.size()) && fits(item.of_dtype(dtype).shape, shape));
        const Int after = bytes + item.byte_size() - items[index].byte_size();
        grow_to(k, items.size(), after);
        items[index] = item, bytes = after;
    }

    const Tensor &at(Int index) const {
        return require(is_below(index, items.size())), items[index];
    }

  private:
    // The limit holds for the whole list, but there is memory already for most of it.
    void grow_to(Step &k, Int length, Int new_bytes) const {
        const Int before = items.size() * SLOT_BYTES + bytes,
                  after = plus(times(length, SLOT_BYTES), new_bytes);
        k.check_total(before, after);
    }
};

struct List : Storage, Items {
    explicit List(Items held, Int capacity = -1) : Items(std::move(held)), capacity(capacity) {}
    Int capacity;
};

// Unlike a list it changes in place, and each item is written once.
struct Array : Storage, Items {
    Array(Items held, bool grows, bool clears, bool has_one_shape)
        : Items(std::move(held)), grows(grows), clears(clears), has_one_shape(has_one_shape) {}
    const bool grows, clears, has_one_shape;
    std::vector<bool> was_read;

    void write(Step &k, Int index, const Tensor &item) {
        if (grows && index >= Int(items.size())) resize(k, plus(index, 1));
        require(!is_set(at(index)) && !(is_below(index, was_read.size()) && was_read[index]));
        put(k, index, item);
        if (has_one_shape) shape = item.shape;
    }

    Tensor read(Step &k, Int index) {
        Tensor item = at(index);
        was_read.resize(items.size());
        require(!clears || !was_read[index]);
        was_read[index] = true;
        if (!is_set(item)) return require(shape.has_value()), k.zeros(dtype, *shape);
        if (clears) items[index] = Tensor();
        return item;
    }
};

Tensor handle_of(Storage *held) { return {DType::Handle, {}, 0, nullptr, held}; }

template <class T>
T &opened(const Tensor &handle) {
    T *found = handle.dtype == DType::Handle ? dynamic_cast<T *>(handle.storage.get()) : nullptr;
    return require(found), *found;
}

// The first input's list as the first output, copied if anything else could see it change.
List &writable(Step &k) {
    const List &source = opened<List>(k[0]);
    Tensor handle = k.take(0);
    if (source.references > 1)
        k.spend(source.items.size()), handle = handle_of(new List(source, source.capacity));
    return opened<List>(k.set(0, std::move(handle)));
}

// Items that were never set become zeros.
void set_stacked(Step &k, const Values &items, PartialShape shape) {
    for (const Tensor &item : items)
        if (is_set(item)) shape = merged(shape, item.of_dtype(k.dtype()).shape);
    require(shape.has_value());
    const Tensor &out = k.make(0, Shape{Int(items.size())} + *shape);
    const Int size = out.row_bytes();
    for (size_t i = 0; size && i < items.size(); i++)
        if (is_set(items[i]))
            std::memcpy(out.bytes + i * size, items[i].bytes, size);
        else
            std::memset(out.bytes + i * size, 0, size);
}

DType element_dtype(const Node &node, const char *name = "element_dtype") {
    const DType dtype = node.dtype(name);
    return require(dtype != DType::Object), dtype;
}

// By then the list may have been changed or taken, so NumPy cannot be given this step alone.
template <class Run>
Kernel restarting(Run run) {
    return [=](Step &k) {
        try {
            run(k);
        } catch (const Refusal &) {
            throw Restart();
        }
    };
}

const List &list_of(Step &k, DType dtype) {
    const List &list = opened<List>(k[0]);
    return require(list.dtype == dtype), list;
}

Array &array_of(Step &k, DType dtype) {
    Array &array = opened<Array>(k[0]);
    return require(array.dtype == dtype), array;
}

}  // namespace

OP_ON_OBJECTS(EmptyTensorList) {
    return restarting([dtype = element_dtype(node)](Step &k) {
        k.set(0, handle_of(new List({dtype, partial_shape(k[0]), {}}, k[1].index())));
    });
}

OP_ON_OBJECTS(TensorListReserve) {
    return restarting([dtype = element_dtype(node)](Step &k) {
        opened<List>(k.set(0, handle_of(new List({dtype, partial_shape(k[0]), {}}))))
            .resize(k, k[1].index());
    });
}

OP_ON_OBJECTS(TensorListFromTensor) {
    return restarting([dtype = element_dtype(node)](Step &k) {
        List &list = opened<List>(k.set(0, handle_of(new List({dtype, partial_shape(k[1]), {}}))));
        list.resize(k, k[0].rows());
        require(fits(k[0].shape.from(1), list.shape));
        for (Int row = 0; row < k[0].rows(); row++) list.put(k, row, k[0].row(row));
    });
}

// A list that was worked out at the load. Its inputs are the items that are set.
OP_ON_OBJECTS(ConstantList) {
    const Items blank{element_dtype(node), node.shape("element_shape"), {}};
    return restarting([=, capacity = node.integer("capacity"), length = node.integer("length"),
                       places = node.integers("places")](Step &k) {
        List &list = opened<List>(k.set(0, handle_of(new List(blank, capacity))));
        list.resize(k, length);
        for (size_t i = 0; i < places.size(); i++) list.put(k, places[i], k[i]);
    });
}

OP_ON_OBJECTS(TensorListLength) {
    return restarting([](Step &k) { k.set_index(0, opened<List>(k[0]).items.size()); });
}

OP_ON_OBJECTS(TensorListResize) {
    return restarting([](Step &k) { writable(k).resize(k, k[1].index()); });
}

OP_ON_OBJECTS(TensorListGetItem) {
    return restarting([dtype = element_dtype(node)](Step &k) {
        const List &list = list_of(k, dtype);
        if (const Tensor &item = list.at(k[1].index()); is_set(item)) return void(k.set(0, item));
        const PartialShape shape = merged(list.shape, partial_shape(k[2]));
        require(shape.has_value());
        k.make_zeros(0, *shape);
    });
}

OP_ON_OBJECTS(TensorListSetItem) {
    element_dtype(node);
    return restarting([grows = node.integer("resize_if_index_out_of_bounds")](Step &k) {
        List &list = writable(k);
        const Int index = k[1].index();
        if (grows && index >= Int(list.items.size())) list.resize(k, plus(index, 1));
        list.put(k, index, k[2]);
    });
}

OP_ON_OBJECTS(TensorListPushBack) {
    element_dtype(node);
    return restarting([](Step &k) {
        List &list = writable(k);
        const Int length = list.items.size();
        require(list.capacity == -1 || length < list.capacity);
        list.resize(k, length + 1), list.put(k, length, k[1]);
    });
}

OP_ON_OBJECTS(TensorListScatterIntoExistingList) {
    element_dtype(node);
    return restarting([](Step &k) {
        List &list = writable(k);
        const Indices indices(k[2].of_shape({k[1].rows()}));
        for (Int row = 0; row < indices.size; row++) {
            if (indices[row] >= Int(list.items.size())) list.resize(k, plus(indices[row], 1));
            list.put(k, indices[row], k[1].row(row));
        }
    });
}

OP_ON_OBJECTS(TensorListStack) {
    return restarting(
        [dtype = element_dtype(node), length = node.integer("num_elements")](Step &k) {
            const List &list = list_of(k, dtype);
            require(length == -1 || length == Int(list.items.size()));
            set_stacked(k, list.items, merged(list.shape, partial_shape(k[1])));
        });
}

OP_ON_OBJECTS(TensorListGather) {
    return restarting([dtype = element_dtype(node)](Step &k) {
        const List &list = list_of(k, dtype);
        Values items;
        k.check_room(k[1].size * SLOT_BYTES);
        for (Int index : Indices(k[1])) items.push_back(list.at(index));
        set_stacked(k, items, merged(list.shape, partial_shape(k[2])));
    });
}

OP_ON_OBJECTS(TensorArrayV3) {
    const Items blank{element_dtype(node, "dtype"), node.shape("element_shape"), {}};
    const bool grows = node.integer("dynamic_size"), clears = node.integer("clear_after_read"),
               has_one_shape = node.integer("identical_element_shapes");
    return restarting([=](Step &k) {
        opened<Array>(k.set(0, handle_of(new Array(blank, grows, clears, has_one_shape))))
            .resize(k, k[0].index());
        k.make_zeros(1, {});
    });
}

OP_ON_OBJECTS(TensorArraySizeV3) {
    return restarting([](Step &k) { k.set_index(0, opened<Array>(k[0]).items.size()); });
}

OP_ON_OBJECTS(TensorArrayWriteV3) {
    return restarting(
        [](Step &k) { array_of(k, k[2].dtype).write(k, k[1].index(), k[2]), k.set(0, k[3]); });
}

OP_ON_OBJECTS(TensorArrayReadV3) {
    return restarting([](Step &k) { k.set(0, array_of(k, k.dtype()).read(k, k[1].index())); });
}

OP_ON_OBJECTS(TensorArrayScatterV3) {
    return restarting([](Step &k) {
        Array &array = array_of(k, k[2].dtype);
        const Indices indices(k[1].of_shape({k[2].rows()}));
        for (Int row = 0; row < indices.size; row++) array.write(k, indices[row], k[2].row(row));
        k.set(0, k[3]);
    });
}

OP_ON_OBJECTS(TensorArrayGatherV3) {
    return restarting([shape = node.shape("element_shape")](Step &k) {
        Array &array = array_of(k, k.dtype());
        array.shape = merged(array.shape, shape);
        Values items;
        k.check_room(k[1].size * SLOT_BYTES);
        for (Int index : Indices(k[1].of_rank(1))) {
            items.push_back(array.read(k, index));
            k.check_total((items.size() - 1) * items[0].byte_size(),
                          items.size() * items[0].byte_size());
        }
        set_stacked(k, items, shape);
    });
}

OP(Restack) {
    return [shape = node.shape("element_shape"), length = node.shape("lengths")](Step &k) {
        const Shape inner = k[0].shape.from(1);
        if (!k[0].rows()) return k.leave_to_python();
        const Int rows = length ? (*length)[0] : k[0].rows();
        require(fits(inner, shape) && rows > 0);
        if (rows <= k[0].rows()) return void(k.set(0, k[0].view(Shape{rows} + inner)));
        copy_bytes(k.make_zeros(0, Shape{rows} + inner).of_dtype(k[0].dtype).bytes, k[0].bytes,
                   k[0].byte_size());
    };
}

}  // namespace host
