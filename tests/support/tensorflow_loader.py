"""TensorFlow's C++ loader, whose status TensorFlow Serving reports for a version."""

import ctypes
import os
from pathlib import Path

import grpc
import tensorflow as tf

_LIBRARY = ctypes.CDLL(str(Path(tf.sysconfig.get_lib()) / "libtensorflow_cc.so.2"))
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}


def _call(name, *arguments, returns=ctypes.c_void_p):
    function = getattr(_LIBRARY, name)
    function.restype = returns
    result = function(*arguments)
    return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result


def load_status(directory, tag="serve"):
    """The name of the status code, and the message."""
    status, tags = _call("TF_NewStatus"), (ctypes.c_char_p * 1)(tag.encode())
    options, graph = _call("TF_NewSessionOptions"), _call("TF_NewGraph")
    path = os.fsencode(directory)
    _call("TF_LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None, status)
    code = _call("TF_GetCode", status, returns=ctypes.c_int)
    return _CODES[code], _call("TF_Message", status, returns=ctypes.c_char_p).decode("latin-1")
