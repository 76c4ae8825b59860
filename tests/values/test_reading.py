import codecs
import json
import random

import pytest

from davit.errors import Refusal
from davit.values import load_values

CLEAN = """\
model:
  name: org/model
  maxModelLen: 262144
pools:
  a: {gpu: L4, nodes: 2}
  b: {gpu: L4, nodes: 2}
memory:
  kvCache: 21474836480
"""


@pytest.fixture
def load(tmp_path):
    def load(*contents, sets=()):
        paths = [tmp_path / f"v{index}.yaml" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_values(paths, sets)

    return load


def refused(load, *contents, **options):
    with pytest.raises(Refusal) as caught:
        load(*contents, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.encode(name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        "# café\n".encode("cp1252") + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        f"---\n{CLEAN}...\n---\n",
        CLEAN.replace("a: {", "a: &pool {").replace("b: {gpu: L4, nodes: 2}", "b: *pool"),
        CLEAN.replace("a: {", "a: &pool {").replace("b: {gpu: L4,", "b: {<<: *pool,"),
        *(
            CLEAN.replace("262144", n)
            for n in ('"262144"', "262144.0", "2.62144e+05", "262_144", "256K")
        ),
        *(
            CLEAN.replace("21474836480", size)
            for size in ("20Gi", "20GiB", "20 gib", "20480Mi", "2.147483648e+10", "'21474836480'")
        ),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(load, content):
    assert load(content) == load(CLEAN)
    assert load(content).memory.kv_cache == 20 * 2**30


@pytest.mark.parametrize(("size", "count"), [("20 GB", 20e9), ("20G", 20e9), ("2.1e+10", 21e9)])
def test_decimal_sizes(load, size, count):
    assert load(CLEAN.replace("21474836480", size)).memory.kv_cache == count


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("262144", "010", 3, "octal"),
        ("262144", "32.000", 3, "ambiguous"),
        ("262144", "8,192", 3, "ambiguous"),
        ("262144", "1.5", 3, "must be a number of tokens"),
        ("262144", "true", 3, "not true"),
        ("262144", "0", 3, "at least 1"),
        ("262144", "9" * 5000, 3, "too large"),
        ("21474836480", "500m", 8, "thousandths"),
        ("21474836480", "1,5Gi", 8, "ambiguous"),
        ("21474836480", ".inf", 8, "must be a size"),
        ("org/model", "1.10", 2, 'quote it: "1.10"'),
        ("org/model", "--help", 2, "does not start with -"),
        ("org/model", "[a]", 2, "must be text"),
        ("org/model", "!!python/name:os.system x", 2, "tag"),
        ("org/model", "*missing", 2, "anchor"),
        ("org/model", "a\0b", 2, "U+0000"),
        ("org/model", "a: b", 2, "not valid YAML"),
        ("  name", "\tname", 2, "not tabs"),
        ("name: ", "name:\xa0", 3, "no-break space"),
        ("model:\n", "```yaml\nmodel:\n", 1, "Markdown"),
        ("  b:", "  a:", 6, "given twice"),
        ("memory:", "---\nmemory:", 8, "second document"),
        ("memory:", "memroy:", 7, "did you mean memory?"),
        ("maxModelLen", "max_model_len", 3, "did you mean model.maxModelLen?"),
        ("  maxModelLen", "tensorParallelSize", 3, "did you mean parallelism.tensor?"),
        ("a: {gpu: L4, nodes", "a: {gpu: L4, node", 5, "did you mean pools.a.nodes?"),
        ("a: {gpu: L4,", "a: {", 5, "names no card"),
        ("kvCache: 21474836480", "utilization: 90", 8, "write 0.9"),
        ("kvCache: 21474836480", "{utilization: 0.5, limit: 1Gi}", 7, "set one of them"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, old, new, line, said):
    message = refused(load, CLEAN.replace(old, new))
    assert f"v0.yaml line {line}" in message and said in message


def test_json_with_an_escaped_emoji(load):
    name = "\U0001f469\u200d\U0001f4bb \\ud83d\\ude00"
    assert load(json.dumps({"model": {"name": name}})).model.name == name


def test_every_fault_of_every_file_is_listed(load):
    message = refused(load, "port: x\nfoo: 1\n", "replicas: 0\n", sets=["parallelism.data=many"])
    for said in ("model.name: is required", "port:", "foo:", "v1.yaml line 1", "'many' (--set)"):
        assert said in message


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(Refusal) as caught:
        load_values([tmp_path / "absent.yaml", tmp_path], [])
    assert "No such file" in str(caught.value) and "Is a directory" in str(caught.value)


def doubling(first, levels):
    rows = (f"k{n}: &k{n} [*k{n - 1}, *k{n - 1}]\n" for n in range(1, levels))
    return f"k0: &k0 {first}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("#" * (2**20 + 1), "larger than 1 MiB"),
        ("a: " + "[" * 200_000, "32 levels"),
        (doubling("[1]", 30), "expands to more than"),
        (doubling("x" * 500_000, 8), "expands to more than"),
        ("k0: &k0 []\n" + "".join(f"k{n}: &k{n} [*k{n - 1}]\n" for n in range(1, 99)), "32 levels"),
        ("a: &a [*a]", "no finished anchor"),
        ("- a", "must be a map"),
        (b"model: {name: caf\xe9}", "not UTF-8"),
    ],
    ids=["size", "depth", "aliases", "long text", "deep aliases", "cycle", "list", "encoding"],
)
def test_limits(load, content, said):
    assert said in refused(load, content)


def test_overlays_merge_as_in_helm(load):
    base = CLEAN + "vllm: {args: {a: [1, 2], b: 1, c: {x: 1}}}\nport: 1\n"
    overlay = "pools: {a: {nodes: 5}, b: null}\nvllm: {args: {a: [3], b: null, c: {y: 2}}}\nport:\n"
    values = load(base, "", overlay, sets=["memory=null"])
    assert {name: (pool.gpu, pool.nodes) for name, pool in values.pools.items()} == {"a": ("L4", 5)}
    assert values.vllm.args == {"a": [3], "c": {"x": 1, "y": 2}}
    assert (values.port, values.memory.kv_cache) == (8000, None)


def test_the_variable_comes_before_the_files_and_set_after(tmp_path):
    (tmp_path / "v.yaml").write_text("port: 2\nreplicas: 2\n")
    text = "model: {name: m}\nport: 1\nreplicas: 1"
    values = load_values([tmp_path / "v.yaml"], ["replicas=3"], text=text)
    assert (values.model.name, values.port, values.replicas) == ("m", 2, 3)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("vllm.args.a=1,vllm.args.b=TRUE", {"a": 1, "b": True}),
        ("vllm.args.a=0.5,vllm.args.b=007,vllm.args.c=", {"a": "0.5", "b": "007", "c": ""}),
        ("vllm.args.a={x,2}", {"a": ["x", 2]}),
        (r"vllm.args.a\.b=x\,y=z", {"a.b": "x,y=z"}),
        ("vllm.args.a[1].b=c", {"a": [None, {"b": "c"}]}),
    ],
)
def test_set(load, option, expected):
    assert load(CLEAN, sets=[option]).vllm.args == expected


def test_set_changes_one_place_of_an_alias(load):
    text = CLEAN.replace("a: {", "a: &pool {").replace("b: {gpu: L4, nodes: 2}", "b: *pool")
    assert [pool.nodes for pool in load(text, sets=["pools.a.nodes=7"]).pools.values()] == [7, 2]


@pytest.mark.parametrize(
    "option", ["port", "=1", "a..b=1", "a={x", "a[99999]=1", "a." * 40 + "a=1"]
)
def test_a_malformed_set(load, option):
    assert "--set" in refused(load, CLEAN, sets=[option])


def test_a_refusal_never_shows_a_secret(load):
    for content in (
        "vllm: {env: {HF_TOKEN: 0x1234567}}",
        "vllm: {env: {HF_TOKEN: a: 1234567}}",
        "hfToken: x1234567",
    ):
        assert "1234567" not in refused(load, CLEAN + content)
    assert "1234567" not in refused(load, CLEAN, sets=["vllm.env.HF_TOKEN=a,1234567"])


def test_damaged_files_are_read_or_refused_but_never_crash(load):
    rng, outcomes = random.Random(0), set()
    pieces = [
        *"[]{}:,-?&*!|>'\"#%@\\\n\t ",
        "<<: ",
        "~",
        "1e999",
        "\u2028",
        "é",
        "&a ",
        "*a ",
        "0x",
    ]
    for _ in range(500):
        text = list(CLEAN)
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(4)] = rng.choice(pieces)
        try:
            outcomes.add(type(load("".join(text))).__name__)
        except Refusal:
            outcomes.add("Refusal")
    assert outcomes == {"Values", "Refusal"}
