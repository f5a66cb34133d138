"""Every setting, declared once. After a change, run `python -m tools.build_settings_docs`.

A setting that is named like a field of `engine.Options` is passed on to it.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any

from app.config.settings.values import setting


@dataclass(frozen=True, kw_only=True)
class Settings:
    settings_file: str = setting("", "A TOML file of these settings, and of per-model ones.")

    # Models
    model_repository: str = setting(
        "models", "A folder of models, `NAME/VERSION/`. Used if no other models are named."
    )
    model_name: str = setting("default", "The name of the model at `model_base_path`.")
    model_base_path: str = setting("", "Serve one model, from this folder of numbered versions.")
    model_config_file: str = setting("", "Serve the models in this model config, and no others.")
    model_config_file_poll_wait_seconds: float = setting(
        0.0, "How often the model config is read again. 0: never.", least=-math.inf
    )
    file_system_poll_wait_seconds: float = setting(
        1.0, "How often to look for new models and versions. 0 or less: never.", least=-math.inf
    )
    remote_poll_wait_seconds: float = setting(
        30.0, "The same for base paths in object storage, on average.", least=0.1
    )
    storage_cache_dir: str = setting(
        "", "Where versions from object storage are kept while loaded. Empty: a temporary folder."
    )
    load_on_demand: bool = setting(
        False, "Load a version at its first request, which waits for it.", per_model=True
    )
    max_model_memory_bytes: int = setting(
        0, "What loaded versions may hold. The least recently used are evicted. 0: no limit."
    )
    pinned: bool = setting(False, "Load the model at once, and never evict it.", per_model=True)
    max_artifact_cache_bytes: int = setting(
        4 << 30, "Disk space for compiled versions, from which evicted ones come back. 0: none."
    )
    rollout: str = setting(
        "immediate",
        "`guarded`: a new version must first answer a sample of recent requests.",
        per_model=True,
        pattern="immediate|guarded",
    )
    max_num_load_retries: int = setting(
        5,
        "Further tries after a failed read or lack of memory. Corrupt files wait for a change.",
        clamps=True,
    )
    load_retry_interval_micros: int = setting(
        60_000_000, "The wait between those tries.", least=-math.inf
    )
    max_load_seconds: int = setting(
        3600, "A load in a child process that takes longer fails its version. 0: no limit."
    )
    processes: int = setting(
        0, "Processes that share the ports and the weights. 0: one for every 8 CPUs.", most=256
    )
    num_load_threads: int = setting(
        0, "Versions that may load at once. 0: one for each model.", clamps=True
    )
    allow_version_labels_for_unavailable_models: bool = setting(
        False, "Let a new label point at a version that is not loaded yet."
    )
    ready_needs_all_models: bool = setting(
        True, "Readiness waits for every model that was wanted at the start. Off: for any one."
    )

    # Running a model
    saved_model_tags: str = setting(
        "serve", "The tags of the graph to load, separated by commas.", per_model=True
    )
    runtime: str = setting(
        "native",
        "`tensorflow` runs a model on TensorFlow itself, unconfined. Needs that extra.",
        per_model=True,
        pattern="native|tensorflow",
    )
    device: str = setting(
        "auto",
        "Where a model runs: `auto` (whichever measures faster), `cpu`, `cuda`, `cuda:0,1`, "
        "or `reference` for the NumPy kernels alone.",
        per_model=True,
        pattern="auto|cpu|reference|cuda(:[0-9]+(,[0-9]+)*)?",
    )
    precision: str = setting(
        "tf32",
        "Of products. On the CPU: `bfloat16` or `int8`, checked at the load; any other is float32. "
        "On a GPU: `tf32`, as in TensorFlow, `float32`, `float16` or `bfloat16`.",
        per_model=True,
        pattern="tf32|float32|float16|bfloat16|int8",
    )
    precision_tolerance: float = setting(
        0.0,
        "The relative error that `bfloat16` or `int8` may give each output. 0: a default for each "
        "kind of output.",
        per_model=True,
    )
    calibration_file: str = setting(
        "",
        "Requests to calibrate and check those on, in a file or folder. Empty: warm-up records.",
        per_model=True,
    )
    per_process_gpu_memory_fraction: float = setting(
        0.0, "The share of each GPU's memory that may be taken. 0: all.", most=1, clamps=True
    )
    threads: int = setting(0, "CPU threads that one call may use. 0: automatic.", per_model=True)
    zeros_for_bad_ids: bool = setting(
        False,
        "An id out of range looks up zeros, as in TensorFlow on a GPU, instead of failing.",
        per_model=True,
    )
    prefer_tflite_model: bool = setting(
        False, "Serve a version's `model.tflite` even if a SavedModel is beside it.", per_model=True
    )
    num_tflite_pools: int = setting(
        0,
        "The most interpreters that a TFLite model has in a process. 0: one for each CPU.",
        per_model=True,
        clamps=True,
    )
    enable_model_warmup: bool = setting(
        True, "Replay a version's warm-up records before it serves.", per_model=True
    )
    num_request_iterations_for_warmup: int = setting(
        0, "Runs of each warm-up record. 0 means 1.", per_model=True, clamps=True
    )
    enable_signature_method_name_check: bool = setting(
        False, "Require a signature's `method_name` to fit the call."
    )

    # Batching
    batching: bool = setting(
        True, "Join waiting requests. Off: each runs alone, whatever else is set.", per_model=True
    )
    enable_batching: bool = setting(
        False,
        "Batch by TensorFlow Serving's sizes and wait, taking rows to be independent. "
        "Off: requests are joined only where that cannot change an answer, and never wait.",
        per_model=True,
    )
    batching_parameters_file: str = setting("", "The sizes and wait. Needs `enable_batching`.")
    enable_per_model_batching_parameters: bool = setting(
        False, "Take them from each version's `batching_params.pbtxt` instead.", per_model=True
    )

    # Ports
    host: str = setting("", "The address to listen on. Empty: all interfaces.")
    port: int = setting(8500, "The gRPC port. 0: off.", most=65535)
    rest_api_port: int = setting(
        8501, "The REST port. 0: off, which is the default where only gRPC is secured.", most=65535
    )
    grpc_socket_path: str = setting("", "A Unix socket on which to serve gRPC too.")
    grpc_channel_arguments: str = setting(
        "", "Options of the gRPC server, as `key=value,...`.", pattern="([^=,]+=[^,]*(,|$))*"
    )
    grpc_max_connection_age_seconds: float = setting(
        300.0,
        "When gRPC clients are asked to reconnect, so that they find new replicas. 0: never.",
        most=2_000_000,
    )
    rest_keep_alive_seconds: float = setting(
        650.0,
        "How long an idle REST connection stays open. Keep it above the load balancer's time.",
        least=0.1,
    )
    rest_api_enable_cors_support: bool = setting(False, "Let pages of any origin call `/v1/`.")
    enable_serialization_as_tensor_content: bool = setting(
        False, "Put gRPC Predict's outputs in `tensor_content`, not in the typed fields."
    )

    # Access
    tls_cert_file: str = setting("", "A PEM certificate chain. Turns on TLS, for REST and gRPC.")
    tls_key_file: str = setting("", "Its PEM private key, without a password.")
    tls_client_ca_file: str = setting("", "Demand client certificates signed by these PEM CAs.")
    ssl_config_file: str = setting(
        "", "TensorFlow Serving's SSL config. For gRPC alone, where it overrules those three."
    )
    use_alts_credentials: bool = setting(False, "Secure gRPC with Google Cloud's ALTS.")
    api_keys_file: str = setting("", "Keys, one a line. Every call but the probes then needs one.")
    admin_keys_file: str = setting(
        "", "Keys that may also reload the model config, load and unload."
    )
    allow_remote_reload: bool = setting(
        False,
        "Without admin keys, take reloads, loads and unloads from other hosts and proxies too.",
    )

    # Limits
    rest_api_timeout_in_ms: int = setting(
        30_000, "How long a REST request may wait and run. 0: no limit.", least=-math.inf
    )
    max_request_bytes: int = setting(
        256 << 20, "The largest REST body or gRPC message.", least=1, most=(1 << 31) - 1
    )
    max_inflated_bytes: int = setting(
        100 << 20, "The largest compressed REST body, once inflated.", least=1
    )
    max_buffered_bytes: int = setting(
        512 << 20, "What all large requests together may hold, from first byte to answer.", least=1
    )
    max_connections: int = setting(
        10_000, "Open connections on each port. Fewer if the limit on open files is low.", least=1
    )
    max_header_bytes: int = setting(
        64 << 10, "The largest URL and headers of a REST request, together.", least=1024
    )
    max_transfer_seconds: float = setting(
        60.0, "How long a client may take to send a request, or to read a REST reply.", least=0.1
    )
    max_json_bytes: int = setting(
        512 << 20,
        "The memory that a body's JSON may take once parsed, apart from long lists of numbers.",
        least=1,
    )
    max_json_depth: int = setting(
        64, "How deeply a JSON tensor's lists may nest.", least=1, most=64
    )
    max_tensor_bytes: int = setting(
        2 << 30,
        "The most that a request's tensors may declare in all, and the largest that it may make "
        "a model build.",
        least=1,
    )
    max_queued_requests: int = setting(
        1024, "Requests that may wait for one signature.", per_model=True, least=1
    )
    max_queued_bytes: int = setting(
        512 << 20, "The bytes of input that they may hold.", per_model=True, least=1
    )
    max_unknown_model_labels: int = setting(
        100, "Names of absent models that get their own metric label."
    )
    max_request_log_bytes: int = setting(
        1 << 30, "What the request logs of one `filename_prefix` may hold together.", least=1
    )

    # Operations
    monitoring_config_file: str = setting("", "Turns on TensorFlow Serving's metrics and path.")
    log_level: str = setting(
        "info", "`debug`, `info`, `warning` or `error`.", pattern="debug|info|warning|error"
    )
    log_format: str = setting("text", "`text`, or `json`: one object a line.", pattern="text|json")
    log_requests: bool = setting(False, "Log a line, with an id, for every request but probes.")
    shutdown_delay_seconds: float = setting(
        0.0, "After SIGTERM, how long to keep taking requests while readiness fails."
    )
    shutdown_grace_seconds: float = setting(25.0, "Then, how long accepted requests may take.")

    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the per-model values
    traffic: Mapping[int | str, float] = field(default_factory=dict)  # these two only per model
    shadow: int | str | None = None

    def share(self, limit: int) -> int:
        """One process's part of a limit that holds for the whole server."""
        return max(limit // max(self.processes, 1), 1)

    def for_model(self, name: str) -> "Settings":
        return replace(self, **self.models.get(name, {}))


DECLARED: dict[str, Field[Any]] = {f.name: f for f in fields(Settings) if f.metadata}

# In a model's table, changes to these apply without a restart.
LIVE = ("traffic", "shadow", "rollout", "pinned")
Tables = Mapping[str, Mapping[str, Any]]  # by model


def live_values(tables: Tables) -> Tables:
    live = {model: {n: table[n] for n in LIVE if n in table} for model, table in tables.items()}
    return {model: table for model, table in live.items() if table}


# TensorFlow Serving's flags that mean nothing here. They are accepted, with one notice.
IGNORED_FLAGS = (
    "enable_profiler",
    "flush_filesystem_caches",
    "grpc_max_threads",
    "num_tflite_interpreters_per_pool",
    "num_unload_threads",
    "platform_config_file",
    "remove_unused_fields_from_bundle_metagraph",
    "rest_api_num_threads",
    "skip_initialize_tpu",
    "tensorflow_inter_op_parallelism",
    "tensorflow_intra_op_parallelism",
    "tensorflow_session_config_file",
    "tensorflow_session_parallelism",
    "thread_pool_factory_config_file",
    "use_tflite_model",
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
)
# gRPC's health service is always on, and `--version` is answered before settings are read.
# `--mixed_precision` is read as `precision`.
REDUNDANT_FLAGS = ("enable_grpc_healthcheck_service", "mixed_precision", "version")
