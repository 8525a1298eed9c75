"""Which variables count as secrets, and how they are masked. All tokens here are made up."""

import json
import os

import pytest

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
