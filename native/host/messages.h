// The messages of Predict, Classify and Regress, between the wire and tensors. Each function
// refuses what is unusual, which is then left to protobuf's own library.
#pragma once
#include "program.h"

namespace host {

// (the rest, arrays by alias) of a serialised PredictRequest. Unusual inputs stay in the rest.
Owned split_predict(Text request, Int max_bytes);
// (context or None, examples) of a serialised Input.
Owned split_examples(Text input);
// The serialised Example for a JSON object. Those named in `floats` take integers as floats.
Owned write_example(PyObject *features, PyObject *floats);
// A serialised ClassificationResult, from matrices of one shape.
Owned write_classifications(const Tensor &labels, const Tensor &scores);
Owned write_regressions(const Tensor &values);

}  // namespace host
