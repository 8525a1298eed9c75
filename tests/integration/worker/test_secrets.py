"""Secrets in the environment reach no candidate and no output. All tokens here are made up."""

import json
import os

import pytest
from workbench import SPEC, check, model, write_spec

from kernelgate.build.cache import obtain
from kernelgate.build.stable import folder_recipe
from kernelgate.credentials import redact, without_secrets
from kernelgate.errors import InputError
from kernelgate.record import Finding

TOKEN = "ghp_MADEUP0123456789abcdefXYZ"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_TOKEN", TOKEN, TOKEN),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "madeupvalue", "madeupvalue"),
        ("AWS_SECRET_ACCESS_KEY", "/made/Up+0123", "/made/Up+0123"),
        ("OPENAI_KEY_2", "madeup-0123", "madeup-0123"),
        ("PGPASSWORD", "madeup1", "madeup1"),
        ("MYSQL_PWD", "made up words", "made up words"),
        ("npm_config__authToken", "madeup0123", "madeup0123"),
        ("SERVICE_KEY_PROD", "madeUp0123madeUp45", "madeUp0123madeUp45"),
        ("SECRETKEY", "0a1b2c3d4e5f6a7b", "0a1b2c3d4e5f6a7b"),
        ("DB_PASSWORD", "mädeup\\0'1", "deup"),
        ("INNOCENT", TOKEN, TOKEN),
        ("FLAGS", "--with sk-proj-MADEUP0123456789 -v", "sk-proj-MADEUP0123456789"),
        ("PIP_INDEX_URL", "https://me:made%40up0@index.invalid/simple", "made%40up0"),
        ("HTTPS_PROXY", "http://me:pw@proxy.invalid", ":pw@"),
        ("REMOTE", "https://store.invalid/a?sig=MADEUP0123&x=1", "MADEUP0123"),
        ("DATABASE", "Server=here;Password=MadeUp0123;", "MadeUp0123"),
        ("PEM", "-----BEGIN PRIVATE KEY-----\nMADEUP0123\nMADEUP4567\n-----END", "MADEUP4567"),
    ],
)
def test_a_secret_is_withheld_unless_passed_on_and_is_always_masked(
    monkeypatch, name, value, secret
):
    monkeypatch.setenv(name, value)
    assert name not in without_secrets(os.environ)
    monkeypatch.setenv("KERNELGATE_PASS_ENV", f"OTHER, {name}")
    assert without_secrets(os.environ)[name] == value
    for text in (value, repr({name: value}), json.dumps({name: value})):
        assert secret not in Finding(code="any", message=text).message
        assert secret not in str(InputError(text))


def test_ordinary_settings_are_passed_on():
    ordinary = {
        "TOKENIZERS_PARALLELISM": "false",
        "TOKENIZER_PATH": "/models/tokenizer.json",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "MAX_NEW_TOKENS": "131072",
        "USE_AUTH": "true",
        "KEY_LAYOUT": "head_major",
        "KEY_CACHE_DTYPE": "float8_e4m3fnuz",
        "KEY_CACHE_DIR": "/scratch/0a1b2c3d4e5f6a7b",
        "TOKENIZER_REVISION": "0a1b2c3d4e5f6a7b",
        "TWO_PASS_SOFTMAX": "always",
        "GIT_AUTHOR_NAME": "A Name",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "PWD": "/work/sk-learn-experiments2",
        "OLDPWD": "/work",
        "PATH": "/opt/hf_Transformers2024Build/bin:/bin",
        "GITHUB_HEAD_REF": "sk-1234-mend-the-matmul",
        "PIP_INDEX_URL": "https://index.invalid:8443/simple",
        "REMOTE": "ssh://git@host.invalid/a.git",
        "KERNELGATE_PASS_ENV": "SOME_TOKEN,OTHER_TOKEN",
    }
    assert without_secrets(ordinary) == ordinary


def test_ordinary_text_is_left_as_it_is(monkeypatch, tmp_path):
    for name, value in {
        "A_TOKEN": "1",
        "B_SECRET": "true",
        "C_PASSWORD": "test",
        "D_PASSWORD": "incorrect-horse-battery",
        "E_KEY": "f3a900000000000000c1",
        "F_URL": "https://user:x@index.invalid/simple",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
    }.items():
        monkeypatch.setenv(name, value)
    text = f"1 test is incorrect: x is 0.000000000, true of https://index.invalid/simple {tmp_path}"
    assert redact(text) == text


@pytest.mark.parametrize("cut", range(8, len(TOKEN)))
def test_what_a_cut_leaves_of_a_secret_is_masked(monkeypatch, cut):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    assert redact(f"it is {TOKEN[:cut]}...") == "it is ***..."
    assert redact(f"{TOKEN[-cut:]} it was") == "*** it was"


def test_a_compiler_gets_no_secret(tmp_path, monkeypatch):
    (compiler := tmp_path / "compiler").write_text(
        f'#!/bin/sh\nenv >>{tmp_path}/seen\nexec c++ "$@"\n'
    )
    compiler.chmod(0o755)
    (tmp_path / "a.cpp").write_text("int one() { return 1; }")
    for name, value in {"CXX": compiler, "KERNELGATE_CACHE": tmp_path, "A_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, str(value))
    obtain(folder_recipe(tmp_path))
    seen = (tmp_path / "seen").read_text()
    assert ("KERNELGATE_CACHE" in seen, TOKEN in seen) == (True, False)


def test_the_last_output_of_a_worker_is_masked_before_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", TOKEN)
    monkeypatch.setenv("KERNELGATE_PASS_ENV", "A_TOKEN")
    dies = model("print(os.environ['A_TOKEN'], '.' * 1018); os._exit(1)")
    (finding,) = check(write_spec(tmp_path, candidate=dies)).findings
    assert "\n*** ...." in finding.message


def test_a_failure_for_want_of_a_withheld_variable_says_how_to_pass_it_on(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", TOKEN)
    monkeypatch.setenv("AN_INDEX", "https://me:madeup@index.invalid")
    (read,) = check(write_spec(tmp_path, candidate=model("os.environ['A_TOKEN']"))).findings
    assert "Withheld as secret: A_TOKEN. To pass one on, name it in KERNELGATE" in read.message
    (built,) = check(write_spec(tmp_path, f"{SPEC}build: exit 1")).findings
    assert "AN_INDEX" in built.message


def test_no_output_of_a_run_holds_a_secret(tmp_path, kernelgate):
    """The candidate and the build see one of the two. The reference sees and prints both."""
    both = "[os.environ.get(name) for name in ('HELD_TOKEN', 'PASSED_TOKEN')]"
    inherited = "b'HELD_TOKEN' in open('/proc/self/environ', 'rb').read()"
    write_spec(
        tmp_path / "a",
        f'{SPEC}build: test -z "$HELD_TOKEN" -a -n "$PASSED_TOKEN"\n',
        candidate=model(f"raise ValueError({both}, {inherited})"),
        name="a",
    )
    raises = model(f"print({both}); raise ValueError({both})", name="Model", top=f"print({both})")
    write_spec(tmp_path / "b", reference=raises, name="b")
    done = kernelgate(
        *("run", "a", "b", "--device=cpu", "--json=record.json", "--", "--junitxml=junit.xml"),
        HELD_TOKEN=TOKEN,
        PASSED_TOKEN="other-MADEUP-value",
        KERNELGATE_PASS_ENV="PASSED_TOKEN",
    )
    files = [(tmp_path / name).read_text() for name in ("record.json", "junit.xml")]
    for text in (done.stdout + done.stderr, *files):
        assert "MADEUP" not in text
        assert "([None, '***'], False)" in text
        assert "['***', '***']" in text
