// Rows of different lengths, in the forms that ops give them.
#pragma once
#include "kernel.h"

namespace host {

// The indices and the dense shape of a sparse matrix whose rows `splits` bounds. Without `has_rows`
// there is one row, and its axis is left out.
inline void set_sparse(Step &k, int indices_output, int shape_output, const Ints &splits,
                       bool has_rows = true) {
    const Int rows = splits.size() - 1;
    Int *out = k.make<Int>(indices_output, {splits.back(), 1 + has_rows}), longest = 0;
    for (Int row = 0; row < rows; row++) {
        const Int length = splits[row + 1] - splits[row];
        longest = std::max(longest, length);
        for (Int column = 0; column < length; column++) {
            if (has_rows) *out++ = row;
            *out++ = column;
        }
    }
    k.set_sizes(shape_output, has_rows ? Shape{rows, longest} : Shape{longest});
}

}  // namespace host
