"""Stands in for TensorFlow Serving: its own stubs and messages, and TensorFlow runs the models."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

tf1 = tf.compat.v1


@cache
def opened(directory):
    session = tf1.Session(graph=tf.Graph())
    with session.graph.as_default():
        return session, tf1.saved_model.load(session, ["serve"], str(directory)).signature_def


def parsed(proto):
    return tf.io.parse_tensor(proto.SerializeToString(), proto.dtype)


def records(given):
    listed = getattr(given, given.WhichOneof("kind"))
    context = given.example_list_with_context.context.SerializeToString()
    return {"inputs": tf.constant([context + e.SerializeToString() for e in listed.examples])}


class StandIn(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    """Outputs are sent as `tensor_content`, since savedserve sends the typed fields."""

    def __init__(self, models):
        self.models, self.address = models, None
        self.latest = {}  # by model, where it is not the highest
        self.calls = []  # each one's method and metadata
        self.script = {}  # by method, what its next calls do instead: functions of the context

    def count(self, method):
        return sum(name == method for name, _ in self.calls)

    def _scripted(self, method, context):
        self.calls.append((method, dict(context.invocation_metadata())))
        return self.script[method].pop(0)(context) if self.script.get(method) else None

    def _versions(self, spec, context):
        if not (self.models / spec.name).exists():
            context.abort(grpc.StatusCode.NOT_FOUND, "No such model")
        return sorted((int(v.name) for v in (self.models / spec.name).iterdir()), reverse=True)

    def _resolve(self, spec, context):
        latest = self.latest.get(spec.name, self._versions(spec, context)[0])
        version = spec.version.value if spec.HasField("version") else latest
        echoed = {"name": spec.name, "version": {"value": version}}
        return *opened(self.models / spec.name / str(version)), echoed

    def _run(self, spec, inputs, context, wanted=()):
        session, signatures, echoed = self._resolve(spec, context)
        signature = signatures[spec.signature_name or "serving_default"]
        inputs = {alias: parsed(proto) for alias, proto in signature.defaults.items()} | inputs
        if inputs.keys() != signature.inputs.keys():
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Other inputs than the signature's")
        wanted = list(wanted or signature.outputs)

        def tensor(info):
            return session.graph.get_tensor_by_name(info.name)._as_tf_output()

        feeds = {
            tensor(signature.inputs[alias]): np.asarray(value, value.dtype.as_numpy_dtype)
            for alias, value in inputs.items()
        }
        fetches = [tensor(signature.outputs[alias]) for alias in wanted]
        try:  # C++'s Session::Run, without the casts that Python adds
            outputs = session._call_tf_sessionrun(None, feeds, fetches, [], None)
        except tf.errors.InvalidArgumentError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message)
        return dict(zip(wanted, outputs, strict=True)), echoed

    def Predict(self, request, context):
        if outputs := self._scripted("Predict", context):
            return predict_pb2.PredictResponse(outputs=outputs)
        inputs = {alias: parsed(proto) for alias, proto in request.inputs.items()}
        outputs, spec = self._run(request.model_spec, inputs, context, request.output_filter)
        protos = {
            alias: TensorProto.FromString(tf.io.serialize_tensor(array).numpy())
            for alias, array in outputs.items()
        }
        return predict_pb2.PredictResponse(model_spec=spec, outputs=protos)

    def Classify(self, request, context):
        outputs, spec = self._run(request.model_spec, records(request.input), context)
        response = classification_pb2.ClassificationResponse(model_spec=spec)
        for labels, scores in zip(outputs["classes"], outputs["scores"], strict=True):
            classes = [{"label": a, "score": b} for a, b in zip(labels, scores, strict=True)]
            response.result.classifications.add(classes=classes)
        return response

    def Regress(self, request, context):
        outputs, spec = self._run(request.model_spec, records(request.input), context)
        result = {"regressions": [{"value": value} for value in outputs["outputs"]]}
        return regression_pb2.RegressionResponse(model_spec=spec, result=result)

    def GetModelMetadata(self, request, context):
        self._scripted("GetModelMetadata", context)
        assert request.metadata_field == ["signature_def"]
        _, signatures, spec = self._resolve(request.model_spec, context)
        stored = get_model_metadata_pb2.SignatureDefMap(signature_def=signatures)
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=spec)
        response.metadata["signature_def"].Pack(stored)
        return response

    def GetModelStatus(self, request, context):
        self._scripted("GetModelStatus", context)
        versions = self._versions(request.model_spec, context)
        listed = [{"version": version, "state": "AVAILABLE"} for version in versions]
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=listed)


@contextmanager
def standing_in(models, port=0):
    stand_in = StandIn(models)
    with ThreadPoolExecutor(4) as threads:
        stand_in.server = server = grpc.server(threads)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(stand_in, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(stand_in, server)
        stand_in.port = server.add_insecure_port(f"127.0.0.1:{port}")
        stand_in.address = f"127.0.0.1:{stand_in.port}"
        server.start()
        try:
            yield stand_in
        finally:
            server.stop(0).wait()
