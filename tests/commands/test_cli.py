import importlib
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from kmhas.commands.cli import COMMANDS
from kmhas.commands.overrides import quote_override, swept_part
from kmhas.composing import CONF
from tests.standins import ROOT, kmhas, refusal, run_config

NEEDS = {
    "auto": "encoder.source=x",
    "krbert-subchar": "encoder.source=x",
    "files": "data.train=x",
    "hub": "data.path=x",
}
OPTIONS = [
    f"{group}={file.stem}"
    for group in ("encoder", "head", "data", "recipe", "experiment")
    for file in sorted((CONF / group).glob("*.yaml"))
]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_config_composes_and_validates(option):
    group, name = option.split("=")
    config = run_config(option, NEEDS.get(name, "seed=42"))
    assert config.train.batch_size == 32
    assert group == "experiment" or getattr(config, group).name == name


@pytest.mark.parametrize("command", COMMANDS)
def test_every_example_in_a_command_s_help_is_accepted(command, capsys, monkeypatch):
    kmhas(command, "--help")
    examples = re.findall(rf"kmhas ({command} .*)", capsys.readouterr().out.split("Examples:")[1])
    module, configs = importlib.import_module(f"kmhas.commands.{command}"), []
    monkeypatch.setattr(module, "COMMAND", replace(module.COMMAND, run=configs.append))
    monkeypatch.setattr("kmhas.reporting.comparison.compare", lambda *_, **__: None)
    monkeypatch.setenv("KRBERT_SUBCHAR", "weights.bin")
    for example in examples:
        kmhas(*shlex.split(example))
    assert len(configs) >= len(examples) > 1
    assert {type(config) for config in configs} == {module.COMMAND.schema}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "no command 'trian'"),
        ("train encoder=bert", "encoder=bert is not one of: auto, kcelectra"),
        ("train train.epoch=3", "no setting train.epoch; try train.epochs"),
        ("train train.epochs=many", "'many'"),
        ("train train.epochs=0", "train.epochs=0 must be at least 1"),
        ("train train.lr=nan", "train.lr=nan must be"),
        ("train seed=1,2", "add -m to sweep"),
        ("train mbert", "'mbert' is not a key=value"),
        ("train encoder=krbert-subchar", "github.com/snunlp/KR-BERT"),
        ("train data.target=bias", "data.target does not apply to data=kmhas"),
        ("train data.train=a.csv", "see data=files"),
        ("train data=sample head=multiclass", "head=multilabel, head=binary, head=ternary"),
        ("train data=sample encoder.source=./없는(폴더)", "./없는(폴더) does not exist"),
        ("train data=sample", "run `kmhas fetch`"),
        ("evaluate", "checkpoint=... is required"),
        ("evaluate checkpoint=nowhere", "nowhere does not exist"),
        ("predict checkpoint=x input=- output=a.xlsx", "format=xlsx is not one of"),
        ("compare runs=.", "no runs under"),
        ("train +optim.lr=1", "no setting optim.lr; try train.lr"),
        ("train ++lr=1", "no setting lr; try train.lr"),
        ("train +train.epoch=1", "no setting train.epoch"),
        ("train ~train.lr", "would remove a setting"),
        ("train encoder=[mbert,kobert]", "encoder takes one name"),
        ("train recipe.name=paper", "pass recipe=paper"),
        ("train encoder.name=kobert", "pass encoder=kobert"),
        ("train data.name=nothing", "data=nothing is not one of"),
        ("train recipe=paper recipe.disguised_share=0.5", "nothing with recipe.teacher_phrases=0"),
        ("train data=hub data.path=x data.keep_quotes=true", "nothing with data.name=hub"),
        ("distill checkpoint=x column=y", "column is for unlabelled"),
        ("train experiment=beep-two-step recipe.wanted_precision=0.9", "no wanted_precision"),
        ("baseline recipe.teacher_phrases=0.5", "does not apply to method=char-ngram"),
        ("baseline method=lexcheck recipe.calibrate=true", "does not apply to method=lexcheck"),
        ("predict checkpoint=x comment=a column=b", "not for comment=TEXT"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, message, capsys):
    assert message in refusal(*arguments.split())
    assert all(line.startswith("Running on") for line in capsys.readouterr().err.splitlines())


@pytest.mark.parametrize("script", ["train.py", "evaluate.py"])
def test_a_bad_override_is_refused_before_the_heavy_imports(script):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", script, "sed=1"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("error: ")
    assert "torch" not in done.stderr and "numpy" not in done.stderr


def parsed(override, sweeping=False):
    return OverridesParser.create().parse_override(quote_override(override, sweeping))


@given(st.text("가힣 ~=(),'\"\\/.a1&", max_size=12))
def test_any_path_needs_no_quoting(middle):
    path = f"데이터/{middle}.csv"
    assert parsed(f"data.path={path}").value() == path


def test_lists_and_sweeps_are_quoted_element_by_element():
    assert parsed("data.labels=[여성/가족, 기타 혐오,clean]").value() == [
        "여성/가족",
        "기타 혐오",
        "clean",
    ]
    assert list(parsed("data.path=가,b", sweeping=True).sweep_string_iterator()) == ["'가'", "b"]


def test_job_names_are_readable_and_distinct():
    assert swept_part(["data.path"], ["train.lr=2e-05", "seed=1", "data.path=/a"]) == "_lr-2e-05"
    first, second = (swept_part([], [f"encoder.source={name}/{'x' * 30}/model"]) for name in "ab")
    assert first != second and "/" not in first


@pytest.mark.parametrize("command", COMMANDS)
def test_help_says_what_each_setting_is_for(command, capsys):
    kmhas(command, "--help")
    settings = capsys.readouterr().out.partition("Settings:\n")[2].splitlines()
    assert len(settings) > 3 and [line for line in settings if len(line.split()) < 2] == []
