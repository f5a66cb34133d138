// A plan that runs without Python, but for the steps that it hands back.
#pragma once
#include "../python.h"

#include "kernel.h"

namespace host {

struct Instruction {
    Kernel kernel;  // empty if only Python has one
    bool takes_objects = false;
    Owned attributes, fallback;
    Ints inputs;  // slots; a constant's number is complemented
    Ints outputs, freed;
    std::vector<uint8_t> is_last_use;
    std::vector<DType> dtypes;
};

struct Program {
    std::vector<DType> input_dtypes;
    std::vector<Instruction> instructions;
    Ints outputs;
    Int slots = 0;
    mutable Values constants;  // never written, but they are listed beside a call's own tensors
    std::vector<Shared> kept;
};

struct PythonError {};
struct OverBudget : Restart {};

struct Hooks {
    PyObject *check_deadline, *check_room;
};
extern Hooks hooks;

// One call of a program. It gives up the GIL once there is work enough to be worth that.
class Call {
  public:
    Call(PyObject *program, Int max_bytes, Int budget);
    Call(const Call &) = delete;
    ~Call();

    void spend(Int work);
    void hold_gil();
    // Before a step whose cost is not counted.
    void leave_budget() const {
        if (budget_) throw OverBudget();
    }
    void check_room(Int bytes);
    void check_total(Int bytes_before, Int bytes_after);
    char *text(Int size);

    // These need the GIL.
    Tensor from_python(PyObject *value, DType declared);
    Owned to_python(const Tensor &tensor);

    const Int max_bytes;
    Int refusals = 0;

  private:
    void ask_for_room(Int bytes);

    PyObject *program_;
    const Int budget_;  // of work, which is then all done under the GIL; or 0
    PyThreadState *released_ = nullptr;
    Int work_ = 0, next_check_ = 0;
    std::vector<std::unique_ptr<char[]>> blocks_;
    std::vector<Shared> lenders_;  // of strings' bytes
    char *free_ = nullptr;
    Int room_ = 0, text_bytes_ = 0;
};

const Program &program_in(PyObject *handle);
bool import_numpy();
DType dtype_of(PyObject *descriptor);
// The bytes of its strings stay in `value`. Whatever does not fit becomes an Object.
Tensor borrow(PyObject *value, DType declared);
// A new array, and where its items go. Each of its strings must then be set.
Owned empty_array(DType dtype, const Shape &shape, char *&items);
void set_string(char *items, Int index, Text text);
// Lets go of the Python objects whose last tensor went while this thread lacked the GIL.
void release_borrowed();
bool prepare(const char *op, const Node &node, Instruction &instruction);
std::vector<const char *> op_names();

inline Owned checked(PyObject *result) {
    if (!result) throw PythonError();
    return Owned(result);
}

inline Owned bytes_of(Text text) {
    return checked(PyBytes_FromStringAndSize(text.empty() ? "" : text.data(), text.size()));
}

template <class Use>
void for_each_item(PyObject *iterable, Use use) {
    Owned items = checked(PySequence_Tuple(iterable));
    for (Py_ssize_t i = 0; i < PyTuple_Size(items.get()); i++) use(PyTuple_GetItem(items.get(), i));
}

}  // namespace host
