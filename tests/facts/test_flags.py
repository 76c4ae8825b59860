import pytest

from tests.plan.helpers import plan_for, pool, refusal_for

SPELLINGS = [
    ("max_num_seqs: 100", ["--max-num-seqs", "100"]),
    ("--max-num-seqs: '100'", ["--max-num-seqs", "100"]),
    ("maxNumSeqs: 1.0e+2", ["--max-num-seqs", "100"]),
    ("max-num-seqs: 1, max_num_seqs: 1", ["--max-num-seqs", "1"]),
    ("enforce-eager: yes", ["--enforce-eager"]),
    ("enforce-eager: 'True'", ["--enforce-eager"]),
    ("enforce-eager: ''", ["--enforce-eager"]),
    ("enforce-eager: null", []),
    ("enable-prefix-caching: false", ["--no-enable-prefix-caching"]),
    ("no-enable-prefix-caching: true", ["--no-enable-prefix-caching"]),
    ("disable-prefix-caching: false", ["--enable-prefix-caching"]),
    ("disable-log-stats: false", []),
    ("q: fp8", ["--quantization", "fp8"]),
    ("-O2: true", ["--optimization-level", "2"]),
    ("seed: -1", ["--seed=-1"]),
    ("response-role: --port", ["--response-role=--port"]),
    ("cudagraph-capture-sizes: [1, 2]", ["--cudagraph-capture-sizes", "1", "2"]),
    ("allowed-origins: [a, b]", ["--allowed-origins", '["a","b"]']),
    ("middleware: [a.b, c.d]", ["--middleware", "a.b", "--middleware", "c.d"]),
    ("lora-modules: [{name: a, path: b}]", ["--lora-modules", '{"name":"a","path":"b"}']),
    (
        "additional-config: {a: 1.048576e+06, b: no}",
        ["--additional-config", '{"a":1048576,"b":false}'],
    ),
    ("""additional-config: '{"a": [1]}'""", ["--additional-config", '{"a":[1]}']),
    (
        "additional-config.a.b: 1, additional-config.c: x",
        ["--additional-config", '{"a":{"b":1},"c":"x"}'],
    ),
    ("chat-template: '{{ x }}; $(id)'", ["--chat-template", "{{ x }}; $(id)"]),
]


def planned(args, **options):
    return plan_for("qwen3-8b", pool(), text=f"vllm: {{args: {{{args}}}}}", **options)


@pytest.mark.parametrize(("args", "words"), SPELLINGS)
def test_spellings(args, words):
    assert list(planned(args).argv[len(planned("").argv) :]) == words


@pytest.mark.parametrize(
    ("args", "said"),
    [
        *(
            (f"{name}: 2", "parallelism.tensor")
            for name in ("tensor_parallel_size", "-tp", "tp", "tensor-par")
        ),
        ("-pp: 2", "parallelism.pipeline"),
        ("-dpl: 2", "parallelism.data"),
        ("-ep: true", "parallelism.expert"),
        ("no-enable-expert-parallel: true", "parallelism.expert"),
        ("device-memory-utilization: 0.5", "memory.utilization"),
        ("kv-cache-memory: 1", "memory.kvCache"),
        ("max_model_len: 1", "model.maxModelLen"),
        ("config: other.yaml", "under vllm.args"),
        ("api-key: s3cr3t", "VLLM_API_KEY"),
        ("--api-key=s3cr3t: true", "not a flag's name"),
        ("hf_token: s3cr3t", "HF_TOKEN"),
        ("max-num-seqs: 1, max_num_seqs: 2", "also given as max-num-seqs"),
        ("max-nun-seqs: 1", "did you mean max-num-seqs?"),
        ("max-num-seqs: many", "whole number"),
        ("max-num-seqs: true", "takes a value"),
        ("enforce-eager: maybe", "true or false"),
        ("ignore-patterns: [a, --port]", "read as a flag"),
        ("dtype: fp16", "float16"),
        ("hf-overrides: '{broken'", "must be a map"),
    ],
)
def test_refusals(args, said):
    message = refusal_for("qwen3-8b", pool(), text=f"vllm: {{args: {{{args}}}}}")
    assert said in message and "s3cr3t" not in message


def test_the_order_of_keys_does_not_change_the_command():
    one = planned("seed: 1, additional-config: {a: 1, b: 2}")
    assert one == planned("additional-config: {b: 2, a: 1}, seed: 1")


def test_json_in_set_is_not_mistaken_for_a_list():
    assert "read as a list" in refusal_for("qwen3-8b", pool(), 'vllm.args.pooler-config={"a":1}')


def test_an_unknown_flag_is_left_to_vllm():
    assert "no flag --swap-space" in planned("swap-space: 4").warnings[0]
    older = planned("swap-space: 4", release="0.11.1")
    assert older.argv[-2:] == ("--swap-space", "4") and not older.warnings
