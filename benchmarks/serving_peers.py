"""The servers that users would write instead: python -m benchmarks.serving_peers NAME MODEL PORT"""

import sys
from typing import Any

from litserve import LitAPI, LitServer
from transformers import pipeline

BATCH_SIZE, BATCH_SECONDS = 32, 0.002


def classifier(folder: str) -> Any:
    return pipeline("text-classification", folder, top_k=None, truncation=True)


def fastapi(folder: str, port: int) -> None:
    import uvicorn
    from fastapi import FastAPI

    app, classify = FastAPI(), classifier(folder)

    @app.post("/predict")
    async def predict(body: dict[str, list[str]]) -> Any:  # in threads, calls fight for the cores
        return classify(body["texts"])

    uvicorn.run(app, port=port, log_level="warning")


def litserve(folder: str, port: int) -> None:
    api = Batching(max_batch_size=BATCH_SIZE, batch_timeout=BATCH_SECONDS)
    api.folder = folder
    server = LitServer(api, accelerator="cpu", timeout=False)
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)


class Batching(LitAPI):
    folder: str

    def setup(self, device: str) -> None:
        self.classify = classifier(self.folder)

    def decode_request(self, request: dict[str, list[str]]) -> Any:
        return request["texts"][0]

    def predict(self, texts: Any) -> Any:
        """By length and a few at a time, which on a CPU is quicker than one padded batch."""
        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        scores = self.classify([texts[row] for row in order], batch_size=8)
        return [own for _, own in sorted(zip(order, scores, strict=True))]


if __name__ == "__main__":
    {"fastapi": fastapi, "litserve": litserve}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
