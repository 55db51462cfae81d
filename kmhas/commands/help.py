"""A command's `--help`. What each setting is for is the comment beside it in conf/."""

import json
import re
from typing import cast

from omegaconf import OmegaConf

from kmhas.composing import CONF, compose, groups_of, presets
from kmhas.config import Settings, flatten


def help_text(name: str, config: str, schema: type, description: str) -> str:
    lines = [f"usage: kmhas {name} [key=value ...]", "", description.strip(), ""]
    if groups := sorted(groups_of(config)):
        lines += ["Choices:", *(f"  {group}: {', '.join(presets(group))}" for group in groups), ""]
    purposes, defaults = _purposes(config), OmegaConf.to_container(compose(config, schema))
    lines.append("Settings:")
    for key, value in flatten(cast(Settings, defaults)).items():
        setting = f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        lines.append(f"  {setting:31} {purposes.get(key, '')}".rstrip())
    return "\n".join(lines)


def _purposes(config: str) -> dict[str, str]:
    own, purposes = (CONF / f"{config}.yaml").read_text("utf-8"), dict[str, str]()
    bases = [
        (CONF / f"{name}.yaml").read_text("utf-8") for name in re.findall(r"- (base/\w+)", own)
    ]
    for text in (*bases, own):
        package = group = "".join(re.findall(r"@package ([a-z]+)", text))
        for indent, name, purpose in re.findall(r"^( *)(\w+):.*?(?:  # (.*))?$", text, re.M):
            key = f"{group if indent else package}.{name}".lstrip(".")
            group = group if indent else name
            purposes[key] = purpose or purposes.get(key, "")
    return purposes | {"head.name": "set by head=; auto follows the data or the model"}
