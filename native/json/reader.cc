// Parses JSON into Python objects, for json_reading.py. It gives up on all that is wrong or odd.
#include "../python.h"  // before any standard header

#include <new>
#include <string>

#include "../utf8.h"
#include "numbers.h"

namespace json {
namespace {

constexpr int MAX_DEPTH = 200;
constexpr Py_ssize_t LONG_BYTES = 32 << 10;  // worth letting other threads run
constexpr int64_t RESCANS = 4;               // of the text, in lists that prove not to be regular

// Finds the long lists of numbers, and counts the marks outside them.
struct Survey {
    std::vector<NumberList> lists;
    long long commas = 0, brackets = 0, braces = 0, quotes = 0, patience;

    Survey(const char *at, const char *end, int64_t least_numbers) {
        patience = RESCANS * (end - at);
        Measure found;
        for (const char *measured = at; at < end; at++) {
            if (*at == '"') {
                quotes += 2, at = closing_quote(at, end);
            } else if (*at == '[' && least_numbers && at >= measured && patience >= 0) {
                measure(at, end, found);
                if (found.count >= least_numbers) {
                    lists.push_back({at, found.end, {found.sizes, found.sizes + found.rank}});
                    at = found.end - 1;
                } else if (found.count) {
                    measured = found.end;
                } else {
                    patience -= found.end - at;
                }
                brackets++;
            } else {
                commas += *at == ',', brackets += *at == '[', braces += *at == '{';
            }
        }
    }

    // Or the last byte, if there is none.
    static const char *closing_quote(const char *opening, const char *end) {
        for (const char *at = opening + 1; at < end; at++) {
            if (!(at = static_cast<const char *>(std::memchr(at, '"', end - at)))) break;
            const char *before = at;
            while (before[-1] == '\\') before--;
            if ((at - before) % 2 == 0) return at;
        }
        return end - 1;
    }
};

// Each method starts at its value's first byte, and returns null to give up.
class Builder {
  public:
    Builder(PyObject *body, const char *start, const char *end, const Survey &survey,
            PyObject *wrap)
        : body_(body), wrap_(wrap), start_(start), at_(start), end_(end), lists_(survey.lists) {}

    Owned document() {
        at_ = skip_space(at_ + (starts_with(at_, "\xef\xbb\xbf") ? 3 : 0));
        Owned result = value(0);
        return result && skip_space(at_) == end_ ? std::move(result) : nullptr;
    }

  private:
    Owned value(int depth) {
        switch (*at_) {
            case '{': return depth < MAX_DEPTH ? object(depth + 1) : nullptr;
            case '[': return depth < MAX_DEPTH ? list(depth + 1) : nullptr;
            case '"': return string();
            case 't': return word("true", Py_True);
            case 'f': return word("false", Py_False);
            case 'n': return word("null", Py_None);
            default: return number();
        }
    }

    bool take(char mark) {
        at_ = skip_space(at_);
        if (*at_ != mark) return false;
        at_ = skip_space(at_ + 1);
        return true;
    }

    Owned word(const char *spelling, PyObject *meaning) {
        if (!starts_with(at_, spelling)) return nullptr;
        at_ += std::strlen(spelling);
        return Owned(Py_NewRef(meaning));
    }

    Owned number() {
        bool is_integer;
        const char *start = at_;
        if (!(at_ = skip_number(start, end_, is_integer))) return nullptr;
        if (!is_integer) {
            double real = 0;
            read_double(start, at_, real);
            return Owned(PyFloat_FromDouble(real));
        }
        long long whole;
        if (std::from_chars(start, at_, whole).ec == std::errc())
            return Owned(PyLong_FromLongLong(whole));
        return Owned(PyLong_FromString(std::string(start, at_).c_str(), nullptr, 10));
    }

    Owned string() {
        const char *first = at_ + 1, *last = Survey::closing_quote(at_, end_);
        if (last < first || *last != '"') return nullptr;
        at_ = last + 1;
        bool has_control = false, has_escape = false;
        for (const char *at = first; at < last; at++)
            has_control |= static_cast<unsigned char>(*at) < ' ', has_escape |= *at == '\\';
        if (has_control) return nullptr;
        if (!has_escape) return Owned(PyUnicode_DecodeUTF8(first, last - first, nullptr));
        std::string text;
        for (const char *at = first; at < last;)
            if (*at != '\\')
                text += *at++;
            else if (!(at = unescape(at, last, text)))
                return nullptr;
        return Owned(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr));
    }

    // A lone surrogate is written as if it were a character, and so fails as UTF-8.
    static const char *unescape(const char *at, const char *last, std::string &text) {
        static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
        if (last - at < 2) return nullptr;
        if (const char *found = std::strchr(escapes, at[1])) {
            text += meanings[found - escapes];
            return at + 2;
        }
        uint32_t point, low;
        if (!code_unit(at, last, point)) return nullptr;
        if (point >> 10 == 0x36 && code_unit(at + 6, last, low) && low >> 10 == 0x37)
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff)), at += 6;
        append_utf8(text, point);
        return at + 6;
    }

    static bool code_unit(const char *at, const char *last, uint32_t &unit) {
        return last - at >= 6 && at[0] == '\\' && at[1] == 'u' &&
               std::from_chars(at + 2, at + 6, unit, 16).ptr == at + 6;
    }

    Owned list(int depth) {
        if (next_ < lists_.size() && lists_[next_].start == at_) return numbers(lists_[next_++]);
        Owned items(PyList_New(0));
        take('[');
        if (!items || take(']')) return items;
        do {
            Owned item = value(depth);
            if (!item || PyList_Append(items.get(), item.get())) return nullptr;
        } while (take(','));
        return take(']') ? std::move(items) : nullptr;
    }

    Owned numbers(const NumberList &list) {
        at_ = list.end;
        Owned shape(PyTuple_New(list.shape.size()));
        for (size_t axis = 0; shape && axis < list.shape.size(); axis++) {
            PyObject *size = PyLong_FromLongLong(list.shape[axis]);
            if (!size || PyTuple_SetItem(shape.get(), axis, size)) return nullptr;
        }
        if (!shape) return nullptr;
        return Owned(PyObject_CallFunction(wrap_, "OnO", body_, list.start - start_, shape.get()));
    }

    Owned object(int depth) {
        Owned members(PyDict_New());
        take('{');
        if (!members || take('}')) return members;
        Py_ssize_t count = 0;
        do {
            Owned key = *at_ == '"' ? string() : nullptr;
            Owned item = key && take(':') ? value(depth) : nullptr;
            if (!item || PyDict_SetItem(members.get(), key.get(), item.get())) return nullptr;
            count++;
        } while (take(','));
        return take('}') && PyDict_Size(members.get()) == count ? std::move(members) : nullptr;
    }

    PyObject *body_, *wrap_;
    const char *start_, *at_, *end_;
    const std::vector<NumberList> &lists_;
    size_t next_ = 0;
};

// parse(body, least_numbers, wrap, check) gives the document, or None.
//
// A regular list of at least that many numbers (0: none) becomes wrap(body, start, shape). Before
// any object is made, check(commas, brackets, braces, quotes) is called, unless it is None.
PyObject *parse(PyObject *, PyObject *arguments) try {
    PyObject *body, *wrap, *check;
    long long least_numbers;
    if (!PyArg_ParseTuple(arguments, "SLOO", &body, &least_numbers, &wrap, &check)) return nullptr;
    const char *start = PyBytes_AsString(body), *end = start + PyBytes_Size(body);
    const Survey survey = [&] {
        WithoutGil released(end - start >= LONG_BYTES);
        Survey first(start, end, least_numbers);
        // Lists of one shape are all wrapped, or none is.
        return first.patience >= 0 ? std::move(first) : Survey(start, end, 0);
    }();
    if (check != Py_None &&
        !Owned(PyObject_CallFunction(check, "LLLL", survey.commas, survey.brackets, survey.braces,
                                     survey.quotes)))
        return nullptr;
    if (Owned document = Builder(body, start, end, survey, wrap).document())
        return document.release();
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_ValueError)) return nullptr;
    PyErr_Clear();
    Py_RETURN_NONE;
} catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
}

template <typename Number>
const char *read_into(const char *at, const char *end, const Py_buffer &out) {
    WithoutGil released(out.len >= LONG_BYTES);
    return read_numbers(at, end, static_cast<Number *>(out.buf), out.len / sizeof(Number));
}

template <typename Signed>
auto integer_reader(int kind) {
    return kind == 'i' ? read_into<Signed> : read_into<std::make_unsigned_t<Signed>>;
}

// read_numbers(body, start, out, kind) fills an array of that NumPy kind from a wrapped list.
// It gives None, or the position of the first number that does not fit.
PyObject *read_list(PyObject *, PyObject *arguments) {
    PyObject *body;
    Py_ssize_t first;
    Py_buffer out;
    int kind;
    if (!PyArg_ParseTuple(arguments, "Snw*C", &body, &first, &out, &kind)) return nullptr;
    const Py_ssize_t size = PyBytes_Size(body), width = out.itemsize;
    const auto read = kind == 'f'  ? (width == 4 ? read_into<float> : read_into<double>)
                      : width == 1 ? integer_reader<int8_t>(kind)
                      : width == 2 ? integer_reader<int16_t>(kind)
                      : width == 4 ? integer_reader<int32_t>(kind)
                                   : integer_reader<int64_t>(kind);
    const char *start = PyBytes_AsString(body);
    const char *misfit =
        read(start + (first < 0 || first > size ? size : first), start + size, out);
    PyBuffer_Release(&out);
    return misfit ? PyLong_FromSsize_t(misfit - start) : Py_NewRef(Py_None);
}

PyMethodDef methods[] = {
    {"parse", parse, METH_VARARGS}, {"read_numbers", read_list, METH_VARARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "json_reader", nullptr, 0, methods};

}  // namespace
}  // namespace json

PyMODINIT_FUNC PyInit_json_reader() { return PyModuleDef_Init(&json::module); }
