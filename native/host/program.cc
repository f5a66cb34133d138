#include "program.h"

#include <cstdlib>
#include <ctime>
#include <stdexcept>

#ifdef __x86_64__
#include "../processor.h"
#endif

namespace host {
namespace {

constexpr Int STEP_WORK = 200;        // work is counted in items, of about a nanosecond each
constexpr Int WORK_WITH_GIL = 30000;  // to take the GIL back may mean a wait
constexpr Int CHECK_NANOSECONDS = 20'000'000;
constexpr Int LARGE_BYTES = 16 << 20;  // as in memory.py
constexpr Int BLOCK_BYTES = 16 << 10;

Int now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

struct alignas(16) Buffer : Storage {
    static void *operator new(size_t size, Int items_bytes) {
        return ::operator new(size + items_bytes);
    }
    static void operator delete(void *memory) { ::operator delete(memory); }
    char *items() { return reinterpret_cast<char *>(this + 1); }
};

void run_in_python(const Instruction &instruction, Call &call, Step &step) {
    for (int i = 0; i < step.count; i++)
        if (step[i].dtype == DType::Handle) throw Restart();
    call.leave_budget();
    call.hold_gil();
    Owned arguments = checked(PyTuple_New(step.count));
    for (int i = 0; i < step.count; i++)
        PyTuple_SetItem(arguments.get(), i, call.to_python(step[i]).release());
    int output = 0;
    Owned results = checked(PyObject_CallObject(instruction.fallback.get(), arguments.get()));
    for_each_item(results.get(), [&](PyObject *result) {
        if (output < step.output_count())
            step.set(output, call.from_python(result, step.dtype(output)));
        output++;
    });
    if (output < step.output_count()) throw Restart();
}

bool run_natively(const Instruction &instruction, Call &call, Step &step) {
    if (!instruction.kernel) return false;
    try {
        Int work = STEP_WORK;
        for (int i = 0; i < step.count; i++) {
            require(step[i].dtype < DType::Object || instruction.takes_objects);
            if (instruction.inputs[i] >= 0) work += step[i].size;
        }
        call.spend(work);
        instruction.kernel(step);
        return !step.is_left;
    } catch (const Refusal &) {
    } catch (const std::bad_alloc &) {
    } catch (const std::length_error &) {
    }
    call.refusals++;
    return false;
}

}  // namespace

Hooks hooks;
#ifdef __x86_64__
const bool HAS_AVX2 = widest_lanes() >= 8;
#endif

void refuse() { throw Refusal(); }

Values run(const Program &program, Call &call, Values values) {
    if (values.size() != program.input_dtypes.size()) throw Restart();
    values.resize(program.slots);
    const auto at = [&](Int slot) { return slot < 0 ? &program.constants[~slot] : &values[slot]; };
    std::vector<Tensor *> operands;
    operands.reserve(16);
    for (const Instruction &instruction : program.instructions) {
        operands.clear();
        for (Int slot : instruction.inputs) operands.push_back(at(slot));
        for (Int slot : instruction.outputs) operands.push_back(at(slot));
        const int count = instruction.inputs.size();
        Step step(call, operands.data(), count, instruction.is_last_use.data(),
                  operands.data() + count, instruction.dtypes);
        if (!run_natively(instruction, call, step)) run_in_python(instruction, call, step);
        for (Int slot : instruction.freed) values[slot].storage = nullptr;
    }
    Values results;
    results.reserve(program.outputs.size());
    for (Int slot : program.outputs) results.push_back(*at(slot));
    return results;
}

Call::Call(PyObject *program, Int max_bytes, Int budget)
    : max_bytes(max_bytes), program_(program), budget_(budget) {}

Call::~Call() {
    lenders_.clear();
    hold_gil();
}

void Call::hold_gil() {
    if (released_) {
        PyEval_RestoreThread(std::exchange(released_, nullptr));
        work_ = 0;
    }
    release_borrowed();
}

void Call::spend(Int work) {
    if ((work_ += work) < (budget_ ? budget_ : WORK_WITH_GIL)) return;
    leave_budget();
    if (!next_check_) next_check_ = now() + CHECK_NANOSECONDS;
    if (now() > next_check_) {
        hold_gil();
        checked(PyObject_CallNoArgs(hooks.check_deadline));
        next_check_ = 0;
    }
    if (!released_) released_ = PyEval_SaveThread();
    work_ = 0;
}

void Call::ask_for_room(Int bytes) {
    if (bytes < LARGE_BYTES) return;
    hold_gil();
    checked(PyObject_CallFunction(hooks.check_room, "L", static_cast<long long>(bytes)));
}

void Call::check_room(Int bytes) {
    require(0 <= bytes && bytes <= max_bytes);
    ask_for_room(bytes);
    spend(bytes / 4);
}

void Call::check_total(Int before, Int after) {
    require(after <= max_bytes);
    if (after / LARGE_BYTES > before / LARGE_BYTES)
        ask_for_room(std::max(after - before, LARGE_BYTES));
}

char *Call::text(Int size) {
    if (size > room_) {
        require(size <= max_bytes);
        const Int block = std::max(size, std::min(BLOCK_BYTES, max_bytes - text_bytes_));
        check_total(text_bytes_, text_bytes_ + block);
        text_bytes_ += block;
        spend(block);
        blocks_.emplace_back(free_ = new char[block]);
        room_ = block;
    }
    room_ -= size;
    return std::exchange(free_, free_ + size);
}

Tensor Call::from_python(PyObject *value, DType declared) {
    Tensor tensor = borrow(value, declared);
    if (tensor.dtype == DType::String) {
        lenders_.push_back(tensor.storage);
        Int size = 0;
        for (Int i = 0; i < tensor.size; i++) size += tensor.as<Text>()[i].size();
        work_ += size;
        // Strings are let go of only when the call ends, so a loop must not pile them up.
        if (lenders_.size() > 1 && (text_bytes_ += size + tensor.byte_size() + 256) > max_bytes)
            throw Restart();
    }
    return tensor;
}

Tensor Step::allocate(DType dtype, const Shape &shape) {
    require(dtype < DType::Object);
    const Int size = shape.count(), bytes = size * item_size(dtype);
    call.check_room(bytes);
    Buffer *buffer = new (bytes) Buffer;
    return {dtype, shape, size, buffer->items(), buffer};
}

Tensor Step::zeros(DType dtype, const Shape &shape) {
    Tensor tensor = allocate(dtype, shape);
    std::memset(tensor.bytes, 0, tensor.byte_size());
    return tensor;
}

void Step::set_indices(int output, const Shape &shape, const Int *values) {
    const Tensor &out = make(output, shape);
    with_type<INDICES>(out.dtype, [&](auto zero) {
        std::copy(values, values + out.size, out.as<decltype(zero)>());
    });
}

void Step::check_room(Int bytes) { call.check_room(bytes); }
void Step::check_total(Int before, Int after) { call.check_total(before, after); }
char *Step::text(Int size) { return call.text(size); }
void Step::spend(Int work) { call.spend(work); }

Tensor Step::ask_python(void *function, Int argument, DType dtype) {
    call.hold_gil();
    Owned answer = checked(PyObject_CallFunction(static_cast<PyObject *>(function), "L",
                                                 static_cast<long long>(argument)));
    return call.from_python(answer.get(), dtype);
}

}  // namespace host
