from kmhas.commands.hydra_app import Command
from kmhas.config.commands import PredictConfig

HELP = """
Label comments: a table (CSV, TSV, xlsx, JSON, JSON Lines, Parquet), one comment a line, or one
comment. Rows keep their order and their other columns. Without output, JSON Lines are printed.

Examples:
  kmhas predict checkpoint=runs/mine/model comment="좋은 기사 감사합니다"
  kmhas predict checkpoint=runs/mine/model input=댓글.xlsx column=본문 output=scored.csv
  cat comments.txt | kmhas predict checkpoint=exports/int8 input=-
"""


def predict(config: PredictConfig) -> None:
    from kmhas.inference.streaming import predict_file

    predict_file(config)


COMMAND = Command("predict", PredictConfig, predict, HELP)
