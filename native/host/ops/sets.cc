// Ops that treat a tensor's last axis as a set.
#include <iterator>

#include "../sparse.h"

namespace host {
namespace {

#define MEMBER_TYPES Text, INDICES

template <class T>
struct Sets {
    Shape shape;                             // without the last axis
    std::vector<std::pair<Int, T>> members;  // each set's number and a value, sorted and distinct

    Sets(Step &k, int first, bool is_sparse, bool must_ascend) {
        const Shape whole = is_sparse ? k[first + 2].listed() : k[first].shape;
        const Tensor &values = k[first + is_sparse];
        require(whole.rank >= 2);
        shape = whole.before(whole.rank - 1);
        const Int *indices = is_sparse ? Sparse(k, first).indices : nullptr;
        members = k.scratch<std::pair<Int, T>>(values.size);
        k.spend(60 * values.size);
        for (Int i = 0, last = -1; i < values.size; i++) {
            const Int offset = is_sparse ? offset_of(indices + i * whole.rank, whole) : i;
            require(!must_ascend || offset > std::exchange(last, offset));
            members[i] = {offset / whole.last(), values.as<T>()[i]};
        }
        std::sort(members.begin(), members.end());
        members.erase(std::unique(members.begin(), members.end()), members.end());
    }
};

Kernel set_operation(const Node &node, bool a_is_sparse, bool b_is_sparse) {
    const std::string name = node.text("set_operation");
    require(name == "a-b" || name == "b-a" || name == "intersection" || name == "union");
    const bool must_ascend = node.integer("validate_indices");
    return with_type<MEMBER_TYPES>(node.output(1), [&](auto blank) -> Kernel {
        using T = decltype(blank);
        return [=](Step &k) {
            const Sets<T> first(k, 0, a_is_sparse, must_ascend),
                second(k, a_is_sparse ? 3 : 1, b_is_sparse, must_ascend);
            Shape shape = first.shape;
            require(shape == second.shape);
            const auto &a = (name == "b-a" ? second : first).members,
                       &b = (name == "b-a" ? first : second).members;
            std::vector<std::pair<Int, T>> chosen;
            const auto to = std::back_inserter(chosen);
            if (name == "union")
                std::set_union(a.begin(), a.end(), b.begin(), b.end(), to);
            else if (name == "intersection")
                std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), to);
            else
                std::set_difference(a.begin(), a.end(), b.begin(), b.end(), to);
            const Int count = chosen.size();
            Int *index = k.make<Int>(0, {count, shape.rank + 1}), widest = 0;
            T *values = k.make<T>(1, {count});
            for (Int i = 0, place = 0; i < count; i++, index += shape.rank + 1) {
                Int set = chosen[i].first;
                index[shape.rank] = place = i && set == chosen[i - 1].first ? place + 1 : 0;
                for (int axis = shape.rank; axis--; set /= shape[axis])
                    index[axis] = set % shape[axis];
                values[i] = chosen[i].second, widest = std::max(widest, place + 1);
            }
            k.set_sizes(2, shape.add(widest));
        };
    });
}

}  // namespace

OP(DenseToDenseSetOperation) { return set_operation(node, false, false); }
OP(DenseToSparseSetOperation) { return set_operation(node, false, true); }
OP(SparseToSparseSetOperation) { return set_operation(node, true, true); }

OP(SetSize) {
    return with_type<MEMBER_TYPES>(node.input(1), [&](auto blank) -> Kernel {
        return [must_ascend = node.integer("validate_indices")](Step &k) {
            const Sets<decltype(blank)> sets(k, 0, true, must_ascend);
            int32_t *sizes = k.make_zeros(0, sets.shape).template as<int32_t>();
            for (const auto &member : sets.members) sizes[member.first]++;
        };
    });
}

}  // namespace host
