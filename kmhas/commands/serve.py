from kmhas.commands.hydra_app import Command
from kmhas.config.commands import ServeConfig
from kmhas.errors import require

HELP = """
Answer HTTP requests with a model: by kmhas's own protocol, OpenAI's for moderation, and the
Perspective API's. A host other than loopback needs the environment variable KMHAS_API_KEY.

Examples:
  kmhas serve checkpoint=exports/filter
  KMHAS_API_KEY=... kmhas serve checkpoint=exports/filter host=0.0.0.0 port=8080
  kmhas serve checkpoint=runs/mine label_map=[욕설:PROFANITY,협박:THREAT,협박:violence]
"""


def serve(config: ServeConfig) -> None:
    for module in ("starlette", "uvicorn", "prometheus_client"):
        require(module, extra="serve")
    from kmhas.serving.running import serve

    serve(config)


COMMAND = Command("serve", ServeConfig, serve, HELP)
