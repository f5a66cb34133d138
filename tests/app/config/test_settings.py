"""Flags, environment variables and the settings file."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from app.config.settings import Settings, SettingsError, read_settings
from app.config.settings.declared import DECLARED
from tests.support.clients import as_windows_saves, failed_start, write
from tests.support.serving import COMMAND, ROOT

# Every flag of tensorflow_model_server, with its default there.
THEIR_FLAGS = """port=8500 grpc_socket_path= rest_api_port=0 rest_api_timeout_in_ms=30000
rest_api_enable_cors_support=false model_name=default model_base_path= model_config_file=
model_config_file_poll_wait_seconds=0 file_system_poll_wait_seconds=1 max_num_load_retries=5
load_retry_interval_micros=60000000 allow_version_labels_for_unavailable_models=false
saved_model_tags=serve enable_model_warmup=true num_request_iterations_for_warmup=0
enable_batching=false enable_per_model_batching_parameters=false batching_parameters_file=
monitoring_config_file= ssl_config_file= enable_grpc_healthcheck_service=false
enable_serialization_as_tensor_content=false enable_signature_method_name_check=false
grpc_channel_arguments= use_alts_credentials=false version=false rest_api_num_threads=8
grpc_max_threads=8 num_load_threads=0 num_unload_threads=0 tensorflow_session_parallelism=0
tensorflow_intra_op_parallelism=0 tensorflow_inter_op_parallelism=0
per_process_gpu_memory_fraction=0 tensorflow_session_config_file= platform_config_file=
thread_pool_factory_config_file= mixed_precision= flush_filesystem_caches=true
remove_unused_fields_from_bundle_metagraph=true enable_profiler=true prefer_tflite_model=false
xla_cpu_compilation_enabled=false xla_gpu_compilation_enabled=false skip_initialize_tpu=false
num_tflite_pools=0 num_tflite_interpreters_per_pool=1"""


def from_file(tmp_path, text, *flags, **environment):
    file = write(tmp_path / "settings.toml", text)
    return read_settings([f"--settings_file={file}", *flags], environment)


def test_every_flag_of_theirs_is_known_and_has_its_default(caplog):
    settings = read_settings([f"--{flag}" for flag in THEIR_FLAGS.split()], {})
    assert settings == Settings(rest_api_port=0)
    (notice,) = caplog.messages
    assert "no effect" in notice and "--grpc_max_threads" in notice


@pytest.mark.parametrize(
    ("flags", "variables", "meant"),
    [
        (["--model_nam=SECRET"], {}, "--model_name"),
        (["--api-keys-file", "SECRET"], {}, "--api_keys_file"),
        (["--api_key=SECRET"], {}, "--api_keys_file"),
        (["-tls_cert_file=SECRET"], {}, "--tls_cert_file"),
        (["admin_keys_file=SECRET"], {}, "--admin_keys_file"),
        (["--SSL_CONFIG_FILE=SECRET"], {}, "--ssl_config_file"),
        (["--prot=1"], {}, "--port"),
        ([], {"SAVEDSERVE_API_KEY_FILE": "SECRET"}, "SAVEDSERVE_API_KEYS_FILE"),
        ([], {"SAVED_SERVE_TLS_KEY_FILE": "SECRET"}, "SAVEDSERVE_TLS_KEY_FILE"),
        ([], {"savedserve_host": "SECRET"}, "SAVEDSERVE_HOST"),
    ],
)
def test_a_near_miss_stops_the_start(flags, variables, meant):
    with pytest.raises(SettingsError, match=f"Did you mean {meant}") as caught:
        read_settings(flags, variables)
    assert "SECRET" not in str(caught.value)


def test_other_unknown_names_do_not(caplog):
    links = ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_8500_TCP_PORT", "OWNER"]
    variables = {f"SAVEDSERVE_{name}": "1" for name in links}
    variables["SAVEDSERVE_REST_PORT"] = "tcp://10.0.0.1:8501"
    flags = ["--colour_scheme=SECRET", "--grpc_max_thread=1"]
    assert read_settings(flags, variables) == Settings()
    assert len(caplog.messages) == 2 and "SECRET" not in caplog.text


def test_an_ignored_thread_flag_names_ours(caplog):
    read_settings(["--tensorflow_intra_op_parallelism=2"], {})
    assert "--threads" in caplog.text


def test_numbers_that_tensorflow_serving_takes():
    flags = ["--max_num_load_retries=-1", "--num_load_threads=-3"]
    flags += ["--num_request_iterations_for_warmup=-1", "--per_process_gpu_memory_fraction=1.5"]
    expected = Settings(max_num_load_retries=0, per_process_gpu_memory_fraction=1.0)
    assert read_settings(flags, {}) == expected


@pytest.mark.parametrize(
    ("flags", "port"),
    [
        (["--ssl_config_file=x"], 0),
        (["--use_alts_credentials"], 0),
        (["--ssl_config_file=x", "--rest_api_port=8501"], 8501),
        (["--ssl_config_file=x", "--tls_cert_file=x", "--tls_key_file=x"], 8501),
    ],
)
def test_secured_grpc_opens_no_plain_port_unasked(flags, port):
    assert read_settings(flags, {}).rest_api_port == port


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--enable_batching"], True),
        (["--enable_batching=1"], True),
        (["--enable_batching", "--port=1"], True),
        (["--enable_batching", "--enable_batching=false"], False),
        (["--enable_batching=0"], False),
    ],
)
def test_booleans_and_repeats(flags, expected):
    assert read_settings(flags, {}).enable_batching is expected


def test_flags_beat_the_environment_and_that_the_file(tmp_path):
    text = as_windows_saves('port = 1\nthreads = 1\nhost = "a"\n[models."m.1"]\nthreads = 7\n')
    variables = {"SAVEDSERVE_PORT": "2", "SAVEDSERVE_THREADS": "2"}
    settings = from_file(tmp_path, text, "--port=3", **variables)
    assert (settings.port, settings.threads, settings.host) == (3, 2, "a")
    assert [settings.for_model(name).threads for name in ("m.1", "other")] == [7, 2]


def test_the_variable_that_kubernetes_sets_for_a_service_is_no_port():
    assert read_settings([], {"SAVEDSERVE_PORT": "tcp://127.0.0.1:8500"}).port == 8500


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("\nprot = 1", "line 2: there is no setting 'prot'. Did you mean port?"),
        ("\nport = 70000", "line 2: port must be an integer, at least 0, at most 65535"),
        ("port = 1\n[models.m]\nport = 2", "line 3: port is for the whole server"),
        ('\n\ndevice = "tpu"', "line 3: device must be"),
        ("\nport = ", "line 2"),
        ("port = 8501", "must differ"),
        ('batching_parameters_file = "a"', "needs enable_batching"),
        ('tls_cert_file = "a"', "tls_key_file"),
        ("port = 0\nrest_api_port = 0", "must be set"),
    ],
)
def test_bad_settings(tmp_path, text, mention):
    with pytest.raises(SettingsError, match=re.escape(mention)):
        from_file(tmp_path, text)


def test_a_bad_value_stops_the_start():
    assert "--enable_batching: enable_batching must be" in failed_start("--enable_batching=maybe")


def test_help_and_version():
    def output(*arguments):
        return subprocess.check_output([*COMMAND, "serve", *arguments], cwd=ROOT, text=True)

    assert set(re.findall(r"^  --(\w+)", output("--help"), re.MULTILINE)) == DECLARED.keys()
    assert re.fullmatch(r"savedserve \d+\.\d+\S*\n", output("--version"))


def test_the_example_file_shows_every_default(tmp_path):
    text = re.sub(r"(?m)^#(?=\S)", "", (ROOT / "config/savedserve.toml").read_text())
    settings = from_file(tmp_path, text)
    assert settings.models and replace(settings, settings_file="", models={}) == Settings()
    shown = set(re.findall(r"(?m)^(\w+) =", text))
    assert shown == DECLARED.keys() - {"settings_file"} | {"traffic", "shadow"}


def test_the_reference_and_the_example_file_are_up_to_date():
    command = [sys.executable, "-m", "tools.build_settings_docs", "--check"]
    subprocess.run(command, cwd=ROOT, check=True)
