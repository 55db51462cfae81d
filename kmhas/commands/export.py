from kmhas.commands.hydra_app import Command
from kmhas.config.commands import ExportConfig

HELP = """
Write a self-contained folder with a model card, and check it against the checkpoint.
The formats are hf (transformers), onnx and onnx-int8.

Examples:
  kmhas export checkpoint=runs/mine/model format=hf output=exports/hf
  kmhas export checkpoint=runs/mine/model format=onnx-int8 output=exports/int8
"""


def export(config: ExportConfig) -> None:
    from kmhas.inference.export import export

    print(f"Exported to {export(config)}")


COMMAND = Command("export", ExportConfig, export, HELP)
