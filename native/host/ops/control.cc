// Branches, loops and checks.
#include "../kernel.h"

namespace host {
namespace {

bool is_true(const Tensor &predicate) {
    require(predicate.dtype < DType::Object);
    if (predicate.rank()) return predicate.size > 0;
    if (predicate.dtype == DType::String) return !predicate.scalar<Text>().empty();
    return with_type<Bool, NUMBERS>(
        predicate.dtype, [&](auto zero) { return predicate.scalar<decltype(zero)>() != zero; });
}

Values taken(Step &k, int first) {
    Values values;
    for (int input = first; input < k.count; input++) values.push_back(k.take(input));
    return values;
}

// Once a body has run, Python must not run it again: it may have changed a variable.
template <class Run>
void finish(Step &k, Run run) try {
    Values values = run();
    for (int output = 0; output < k.output_count(); output++)
        k.set(output, std::move(values.at(output)));
} catch (const Refusal &) {
    throw Restart();
} catch (const std::exception &) {
    throw Restart();
}

}  // namespace

OP_ON_OBJECTS(If) {
    return [branches = node.programs("programs")](Step &k) {
        const Program &chosen = *branches.at(!is_true(k[0]));
        finish(k, [&] { return run(chosen, k.call, taken(k, 1)); });
    };
}

OP_ON_OBJECTS(Case) {
    return [branches = node.programs("programs")](Step &k) {
        const Int index = k[0].index();
        const Program &chosen =
            *branches.at(is_below(index, branches.size()) ? index : branches.size() - 1);
        finish(k, [&] { return run(chosen, k.call, taken(k, 1)); });
    };
}

OP_ON_OBJECTS(While) {
    return [parts = node.programs("programs")](Step &k) {
        finish(k, [&] {
            Values state = taken(k, 0);
            while (is_true(run(*parts.at(0), k.call, state).at(0))) {
                k.spend(100);
                state = run(*parts.at(1), k.call, std::move(state));
            }
            return state;
        });
    };
}

OP_ON_OBJECTS(For) {
    return [body = node.programs("programs").at(0)](Step &k) {
        const Int first = k[0].scalar<int32_t>(), last = k[1].scalar<int32_t>(),
                  step = k[2].scalar<int32_t>();
        require(first == last || (step && (last > first) == (step > 0)));
        finish(k, [&] {
            Values state = taken(k, 3);
            for (Int index = first; step > 0 ? index < last : index > last; index += step) {
                k.spend(100);
                state.insert(state.begin(), k.allocate(DType::I32, {}));
                *state[0].as<int32_t>() = index;
                state = run(*body, k.call, std::move(state));
            }
            return state;
        });
    };
}

// A region of the CPU back end. Its ops run here, unless the inputs are so large that ONNX Runtime
// is worth its fixed cost.
OP(Region) {
    return [program = node.programs("programs").at(0), most = node.integer("most_items")](Step &k) {
        Int items = 0;
        for (int input = 0; input < k.count; input++) items += k[input].size;
        if (items > most) return k.leave_to_python();
        finish(k, [&] { return run(*program, k.call, taken(k, 0)); });
    };
}

OP(ToBool) {
    return [](Step &k) { *k.make<Bool>(0, {}) = is_true(k[0]); };
}

OP(Assert) {
    return [](Step &k) { require(k[0].scalar<Bool>()); };
}

OP(Check) {
    return [rank = node.integer("rank")](Step &k) { k.set(0, k[0].of_rank(rank)); };
}

OP(EnsureShape) {
    return [wanted = node.shape("shape")](Step &k) {
        require(fits(k[0].shape, wanted));
        k.set(0, k[0]);
    };
}

OP(CheckNumerics) {
    return with_type<FLOATS>(node.input(0), [](auto zero) -> Kernel {
        return [](Step &k) {
            const auto *x = k[0].as<decltype(zero)>();
            require(std::all_of(x, x + k[0].size, [](auto value) { return value - value == 0; }));
            k.set(0, k[0]);
        };
    });
}
SAME_OP(CheckNumericsV2, CheckNumerics)

OP(Print) {
    return [](Step &k) { k.set(0, k[0]); };
}

}  // namespace host
