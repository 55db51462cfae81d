"""An embedding table cut down to the rows that a run can change."""

import numpy as np
import torch
from torch import Tensor, nn


class LiveEmbedding(nn.Embedding):
    """Only the rows that a corpus uses. The rest get no gradient, so AdamW need not visit them."""

    row_of: Tensor

    def __init__(self, table: nn.Embedding, tokens: np.ndarray, pad_id: int) -> None:
        self.tokens = torch.from_numpy(np.union1d(tokens, [pad_id])).long()
        row_of = torch.full((table.num_embeddings,), -1)
        row_of[self.tokens] = torch.arange(len(self.tokens))
        weight = table.weight.detach()[self.tokens.to(table.weight.device)]
        super().__init__(len(weight), table.embedding_dim, int(row_of[pad_id]), _weight=weight)
        self.weight.requires_grad_(table.weight.requires_grad)
        self.register_buffer("row_of", row_of, persistent=False)
        self._whole = (table,)  # in a tuple, so torch neither moves nor trains it

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.row_of[input])

    def write_back(self) -> nn.Embedding:
        """The whole table, holding these rows."""
        (table,) = self._whole
        table.weight.data[self.tokens] = self.weight.data
        return table
